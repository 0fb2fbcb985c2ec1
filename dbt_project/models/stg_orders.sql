{{ config(materialized='view') }}
-- sentinel.yaml lists this model as intermediate, so a wrong column holds only the marts that read that column.
select *
from {{ source('shop', 'revenue_copy') }}
