-- Someone copied the orders to revenue_extract, and told nobody.
CREATE OR REPLACE TABLE sentinel_shop.main.revenue_extract AS SELECT * FROM sentinel_shop.main.revenue_copy;
