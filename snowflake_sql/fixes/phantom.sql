-- revenue_extract was dropped.
DROP TABLE sentinel_shop.main.revenue_extract;
