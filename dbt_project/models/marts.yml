models:
  - name: stg_orders
    description: The orders, as every mart reads them.
  - name: finance_daily
    description: Orders and revenue for each day.
    columns:
      - name: revenue
        data_tests: [not_null]
  - name: discount_report
    description: The average discount in each region.
    columns:
      - name: avg_discount
        data_tests: [not_null]
  - name: revenue_total
    description: All revenue so far. A view needs no run, so only publishing keeps a wrong number out of it.
  - name: regional_orders
    description: Each customer's orders in each region.
  - name: large_orders
    description: Orders of more than 250.
    columns:
      - name: order_id
        data_tests: [unique]
