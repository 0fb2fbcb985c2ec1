-- What `sentinel repair`, `apply` and `publish` need, in a role of its own. Name its connection under `repair.write_with`.

CREATE ROLE IF NOT EXISTS sentinel_repair;
GRANT ROLE sentinel TO ROLE sentinel_repair;

-- For the throwaway schema, and for the one that keeps the earlier rows.
GRANT CREATE SCHEMA ON DATABASE shop TO ROLE sentinel_repair;

-- For each copy that may be repaired. To change a copy's columns, the role must own it.
GRANT INSERT, UPDATE, DELETE ON TABLE shop.main.revenue_copy TO ROLE sentinel_repair;

-- For each schema that holds a published table. The role owns those, as it replaces them.
GRANT CREATE TABLE ON SCHEMA shop.main TO ROLE sentinel_repair;

CREATE USER IF NOT EXISTS sentinel_repair TYPE = SERVICE DEFAULT_ROLE = sentinel_repair DEFAULT_WAREHOUSE = sentinel;
GRANT ROLE sentinel_repair TO USER sentinel_repair;
