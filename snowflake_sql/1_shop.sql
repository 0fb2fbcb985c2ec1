-- The demo shop. It replaces the two databases below, and touches no other. Run as ACCOUNTADMIN.

CREATE OR REPLACE DATABASE sentinel_shop;
CREATE SCHEMA IF NOT EXISTS sentinel_shop.sales;
CREATE SCHEMA IF NOT EXISTS sentinel_shop.main;

-- Where your region has no Snowflake-managed storage for Iceberg, name an external volume of your own.
CREATE ICEBERG TABLE sentinel_shop.sales.revenue_live (
    order_id BIGINT,
    customer_id BIGINT,
    order_day DATE,
    region STRING,
    amount NUMBER(10, 2),
    discount_pct NUMBER(5, 2)
) CATALOG = 'SNOWFLAKE' EXTERNAL_VOLUME = SNOWFLAKE_MANAGED;

CREATE TABLE sentinel_shop.sales.customers (customer_id BIGINT, email STRING, segment STRING);

CREATE TABLE sentinel_shop.sales.calendar AS SELECT CAST(DATEADD(DAY, -300, CURRENT_DATE) AS DATE) AS opened;

-- Every order and customer that there will be. The sources start with the first 120,000 and 8,000.
CREATE VIEW sentinel_shop.sales.seeded_orders AS
SELECT
    n AS order_id,
    MOD(n * 7919, 8000) AS customer_id,
    CAST(DATEADD(DAY, CAST(FLOOR(n / 400) AS INT), opened) AS DATE) AS order_day,
    DECODE(MOD(n * 31, 7), 0, 'APAC', 1, 'LATAM', 2, 'EMEA', 3, 'EMEA', 'AMER') AS region,
    CAST((100 + MOD(n * 104729, 30011)) / 100 AS NUMBER(10, 2)) AS amount,
    CAST(DECODE(MOD(n, 11), 0, 5, 1, 10, 2, 25, 0) AS NUMBER(5, 2)) AS discount_pct
FROM (SELECT ROW_NUMBER() OVER (ORDER BY SEQ4()) - 1 AS n FROM TABLE(GENERATOR(ROWCOUNT => 200000))),
    sentinel_shop.sales.calendar;

CREATE VIEW sentinel_shop.sales.seeded_customers AS
SELECT
    order_id AS customer_id,
    'customer' || order_id || '@shop.example' AS email,
    IFF(MOD(order_id, 5) = 0, 'business', 'consumer') AS segment
FROM sentinel_shop.sales.seeded_orders;

INSERT INTO sentinel_shop.sales.revenue_live SELECT * FROM sentinel_shop.sales.seeded_orders WHERE order_id < 120000;
INSERT INTO sentinel_shop.sales.customers SELECT * FROM sentinel_shop.sales.seeded_customers WHERE customer_id < 8000;

-- An account can't consume its own share. This is what a consumer sees of one: a secure view in another database,
-- with no time travel and no clone.
CREATE OR REPLACE DATABASE sentinel_shop_share;
CREATE SCHEMA IF NOT EXISTS sentinel_shop_share.sales;
CREATE SECURE VIEW sentinel_shop_share.sales.customers_share AS SELECT * FROM sentinel_shop.sales.customers;

CREATE TABLE sentinel_shop.main.revenue_copy AS SELECT * FROM sentinel_shop.sales.revenue_live;
CREATE TABLE sentinel_shop.main.customers_copy AS SELECT * FROM sentinel_shop_share.sales.customers_share;
