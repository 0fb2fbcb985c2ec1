-- 500 new orders reached revenue_live, and nobody refreshed its copy.
INSERT INTO sentinel_shop.sales.revenue_live
SELECT * FROM sentinel_shop.sales.seeded_orders
WHERE order_id - (SELECT COUNT(*) FROM sentinel_shop.sales.revenue_live) BETWEEN 0 AND 499;
