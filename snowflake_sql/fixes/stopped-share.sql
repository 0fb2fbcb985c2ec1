-- The share follows the customers again.
CREATE OR REPLACE SECURE VIEW sentinel_shop_share.sales.customers_share COPY GRANTS AS
SELECT * FROM sentinel_shop.sales.customers;

DROP TABLE sentinel_shop.sales.customers_snapshot;
