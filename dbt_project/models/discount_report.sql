select region, count(*) as orders, avg(discount_pct) as avg_discount
from {{ ref('stg_orders') }}
group by region
