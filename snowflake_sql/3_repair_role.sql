-- What repairs and publishing need, in a role of its own. Name its connection under `repair.write_with`.

CREATE ROLE IF NOT EXISTS sentinel_repair;
GRANT ROLE sentinel TO ROLE sentinel_repair;
-- So that administrators can take both roles, and read what this one publishes.
GRANT ROLE sentinel_repair TO ROLE sysadmin;

-- For the throwaway schema, and for the one that keeps the earlier rows.
GRANT CREATE SCHEMA ON DATABASE sentinel_shop TO ROLE sentinel_repair;

-- For each copy that may be repaired. To change a copy's columns, the role must own it.
GRANT INSERT, UPDATE, DELETE ON TABLE sentinel_shop.main.revenue_copy TO ROLE sentinel_repair;
GRANT INSERT, UPDATE, DELETE ON TABLE sentinel_shop.main.customers_copy TO ROLE sentinel_repair;

-- For each schema that holds a published table. The role owns those, as it replaces them.
GRANT CREATE TABLE ON SCHEMA sentinel_shop.main TO ROLE sentinel_repair;
