-- discount_pct was dropped from revenue_live.
ALTER ICEBERG TABLE sentinel_shop.sales.revenue_live DROP COLUMN IF EXISTS discount_pct;
