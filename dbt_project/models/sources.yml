sources:
  - name: shop
    schema: main
    tables:
      - name: revenue_copy
        config:
          meta:
            dagster:
              asset_key: [revenue_copy]
      - name: revenue
        description: Sentinel publishes each state of revenue_copy here once it has passed its check.
        config:
          meta:
            dagster:
              asset_key: [revenue]
      - name: customers_copy
        config:
          meta:
            dagster:
              asset_key: [customers_copy]
        columns:
          - name: email
            config:
              tags: [pii]
