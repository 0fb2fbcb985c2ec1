-- revenue_live is now as if no order had reached it for 45 days, and revenue_copy equals it.
DELETE FROM sentinel_shop.sales.revenue_live WHERE order_id >= 102000;
DELETE FROM sentinel_shop.main.revenue_copy WHERE order_id >= 102000;
