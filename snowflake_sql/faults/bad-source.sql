-- One amount in 500 in revenue_live was made negative, and revenue_copy has them too.
UPDATE sentinel_shop.sales.revenue_live SET amount = -ABS(amount) WHERE MOD(order_id, 500) = 7;
UPDATE sentinel_shop.main.revenue_copy SET amount = -ABS(amount) WHERE MOD(order_id, 500) = 7;
