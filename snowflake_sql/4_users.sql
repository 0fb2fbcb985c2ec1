-- For production: a user for each role. The demo does without these, and takes both roles as you.

CREATE USER IF NOT EXISTS sentinel TYPE = SERVICE DEFAULT_ROLE = sentinel DEFAULT_WAREHOUSE = sentinel;
GRANT ROLE sentinel TO USER sentinel;
-- ALTER USER sentinel SET RSA_PUBLIC_KEY = 'the public half of the key at private_key_path';

CREATE USER IF NOT EXISTS sentinel_repair TYPE = SERVICE DEFAULT_ROLE = sentinel_repair DEFAULT_WAREHOUSE = sentinel;
GRANT ROLE sentinel_repair TO USER sentinel_repair;
