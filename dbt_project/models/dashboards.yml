exposures:
  - name: finance_dashboard
    type: dashboard
    owner: {name: "team:finance"}
    depends_on: ["ref('finance_daily')"]
    config:
      meta:
        columns: [order_day, revenue]
  - name: discount_dashboard
    type: dashboard
    owner: {name: "team:promotions"}
    depends_on: ["ref('discount_report')"]
    config:
      meta:
        columns: [region, avg_discount]
  - name: regional_dashboard
    type: dashboard
    owner: {name: "team:sales"}
    depends_on: ["ref('regional_orders')"]
    config:
      meta:
        columns: [region, orders]
  - name: key_accounts_dashboard
    type: dashboard
    owner: {name: "team:sales"}
    depends_on: ["ref('large_orders')"]
    config:
      meta:
        columns: [customer_id, order_id]
  - name: live_revenue_dashboard
    type: dashboard
    owner: {name: "team:finance"}
    depends_on: ["ref('revenue_total')"]
    config:
      meta:
        columns: [orders, revenue]
