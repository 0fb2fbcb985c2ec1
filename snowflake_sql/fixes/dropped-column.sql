-- discount_pct is back in revenue_live, with its values.
ALTER ICEBERG TABLE sentinel_shop.sales.revenue_live ADD COLUMN discount_pct NUMBER(5, 2);

UPDATE sentinel_shop.sales.revenue_live AS live SET discount_pct = seeded.discount_pct
FROM sentinel_shop.sales.seeded_orders AS seeded
WHERE live.order_id = seeded.order_id;
