-- The share was pointed at a snapshot of the customers, and 100 new ones never reached it.
CREATE OR REPLACE TABLE sentinel_shop.sales.customers_snapshot CLONE sentinel_shop.sales.customers;

CREATE OR REPLACE SECURE VIEW sentinel_shop_share.sales.customers_share COPY GRANTS AS
SELECT * FROM sentinel_shop.sales.customers_snapshot;

INSERT INTO sentinel_shop.sales.customers
SELECT * FROM sentinel_shop.sales.seeded_customers
WHERE customer_id - (SELECT COUNT(*) FROM sentinel_shop.sales.customers) BETWEEN 0 AND 99;
