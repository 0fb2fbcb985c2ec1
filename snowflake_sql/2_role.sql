-- All that a comparison needs: a warehouse, and SELECT. Run as ACCOUNTADMIN. For your own data, change the names.

CREATE ROLE IF NOT EXISTS sentinel;

CREATE WAREHOUSE IF NOT EXISTS sentinel
    WAREHOUSE_SIZE = XSMALL AUTO_SUSPEND = 60 AUTO_RESUME = TRUE INITIALLY_SUSPENDED = TRUE;
GRANT USAGE ON WAREHOUSE sentinel TO ROLE sentinel;

GRANT USAGE ON DATABASE sentinel_shop TO ROLE sentinel;
GRANT USAGE ON ALL SCHEMAS IN DATABASE sentinel_shop TO ROLE sentinel;
GRANT USAGE ON FUTURE SCHEMAS IN DATABASE sentinel_shop TO ROLE sentinel;

-- FUTURE too, since a load that replaces a table drops its grants.
GRANT SELECT ON ALL TABLES IN DATABASE sentinel_shop TO ROLE sentinel;
GRANT SELECT ON FUTURE TABLES IN DATABASE sentinel_shop TO ROLE sentinel;
GRANT SELECT ON ALL ICEBERG TABLES IN DATABASE sentinel_shop TO ROLE sentinel;
GRANT SELECT ON FUTURE ICEBERG TABLES IN DATABASE sentinel_shop TO ROLE sentinel;
GRANT SELECT ON ALL DYNAMIC TABLES IN DATABASE sentinel_shop TO ROLE sentinel;
GRANT SELECT ON FUTURE DYNAMIC TABLES IN DATABASE sentinel_shop TO ROLE sentinel;
GRANT SELECT ON ALL EXTERNAL TABLES IN DATABASE sentinel_shop TO ROLE sentinel;
GRANT SELECT ON FUTURE EXTERNAL TABLES IN DATABASE sentinel_shop TO ROLE sentinel;
GRANT SELECT ON ALL VIEWS IN DATABASE sentinel_shop TO ROLE sentinel;
GRANT SELECT ON FUTURE VIEWS IN DATABASE sentinel_shop TO ROLE sentinel;
GRANT SELECT ON ALL MATERIALIZED VIEWS IN DATABASE sentinel_shop TO ROLE sentinel;
GRANT SELECT ON FUTURE MATERIALIZED VIEWS IN DATABASE sentinel_shop TO ROLE sentinel;

-- Where a schema has future grants of its own on a kind of object, to any role, Snowflake ignores the database's.
-- `SHOW FUTURE GRANTS IN SCHEMA` lists them. Add Sentinel's role to each, as here. Add none where there are none, or
-- you switch off the database's for your other roles.
GRANT SELECT ON FUTURE TABLES IN SCHEMA sentinel_shop.main TO ROLE sentinel;

-- For a real share, in place of these: GRANT IMPORTED PRIVILEGES ON DATABASE the_share TO ROLE sentinel;
GRANT USAGE ON DATABASE sentinel_shop_share TO ROLE sentinel;
GRANT USAGE ON SCHEMA sentinel_shop_share.sales TO ROLE sentinel;
GRANT SELECT ON ALL VIEWS IN DATABASE sentinel_shop_share TO ROLE sentinel;
