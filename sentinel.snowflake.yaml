# The shop on Snowflake. `sentinel init DIR --warehouse snowflake` writes this as sentinel.yaml.
connections:
  shop: &shop
    type: snowflake
    account: ${SNOWFLAKE_ACCOUNT}
    user: ${SNOWFLAKE_USER}
    private_key_path: ${SNOWFLAKE_KEY_PATH}
    role: SENTINEL # of snowflake_sql/2_role.sql, which can only read
    warehouse: SENTINEL
    database: SENTINEL_SHOP
    poll_interval: 30s # so that the demo's faults show soon; the default is 3m
    daily_budget: {statements: 20000, bytes_scanned: 50GB}
    additional_snowflake_connection_args:
      host: ${SNOWFLAKE_HOST:-} # only where it is not the account's usual one
      port: ${SNOWFLAKE_PORT:-443}
      protocol: ${SNOWFLAKE_PROTOCOL:-https}
  shop_writer:
    <<: *shop
    role: SENTINEL_REPAIR

copies:
  revenue:
    source: shop.sales.revenue_live
    copy: shop.main.revenue_copy
    key: order_id
    publish: shop.main.revenue # readers of this table only ever get a state of the copy that passed
  share:
    source: shop.sales.customers
    copy: shop.sentinel_shop_share.sales.customers_share
    key: customer_id
    protected: [email]
  customers:
    source: shop.sentinel_shop_share.sales.customers_share
    copy: shop.main.customers_copy
    key: customer_id
    max_lag: 15m

sources:
  revenue_live:
    table: shop.sales.revenue_live
    fresh_within: 30d
    watermark: order_day
    max_row_drop: 50%
    rules:
      amount: {min: 0, not_null: true}

intermediate: ["stg_*"] # only other assets read these: they carry a fault, and aren't held

dbt:
  project: dbt_project
dagster:
  definitions: definitions.py

policy:
  teams:
    "team:data-platform": ${SHOP_OWNER:-} # `sentinel demo reset` puts your name in .env
repair:
  write_with: {shop: shop_writer}
  commands:
    churn_model: [python, -m, assets.churn]

serve:
  url: http://127.0.0.1:8765 # where `sentinel serve` listens, for links from Dagster
notifications:
  dagster_url: http://127.0.0.1:3000
