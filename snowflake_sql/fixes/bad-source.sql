-- revenue_live has its amounts again.
UPDATE sentinel_shop.sales.revenue_live SET amount = ABS(amount) WHERE amount < 0;
