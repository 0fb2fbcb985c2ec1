-- revenue_live has all its orders again.
INSERT INTO sentinel_shop.sales.revenue_live
SELECT * FROM sentinel_shop.sales.seeded_orders
WHERE order_id BETWEEN (SELECT COUNT(*) FROM sentinel_shop.sales.revenue_live) AND 119999;
