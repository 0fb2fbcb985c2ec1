-- `amount` appears only in the filter, where ordinary column lineage does not see it.
select order_id, customer_id, order_day
from {{ ref('stg_orders') }}
where amount > 250
