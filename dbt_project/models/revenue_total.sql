{{ config(materialized='view') }}
select count(*) as orders, sum(amount) as revenue
from {{ source('shop', 'revenue') }}
