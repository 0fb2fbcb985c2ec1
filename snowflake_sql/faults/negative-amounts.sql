-- One amount in 500 in revenue_copy was made negative.
UPDATE sentinel_shop.main.revenue_copy SET amount = -ABS(amount) WHERE MOD(order_id, 500) = 7;
