select region, customer_id, count(*) as orders, max(order_day) as last_order_day
from {{ ref('stg_orders') }}
group by region, customer_id
