shop:
  target: "{{ env_var('DBT_TARGET', 'local') }}"
  outputs:
    local:
      type: duckdb
      path: ../data/warehouse.duckdb
      threads: 2
      config_options:
        autoinstall_known_extensions: false
      # A scan may be reading the file. dbt waits 1, 2, 4... seconds between tries.
      retries:
        connect_attempts: 8
    snowflake: # needs dbt-snowflake
      type: snowflake
      account: "{{ env_var('SNOWFLAKE_ACCOUNT', '') }}"
      user: "{{ env_var('SNOWFLAKE_USER', '') }}"
      private_key_path: "{{ env_var('SNOWFLAKE_KEY_PATH', '') }}"
      role: "{{ env_var('SNOWFLAKE_ROLE', 'ACCOUNTADMIN') }}"
      warehouse: "{{ env_var('SNOWFLAKE_WAREHOUSE', 'SENTINEL') }}"
      database: sentinel_shop
      schema: main
      threads: 2
      host: "{{ env_var('SNOWFLAKE_HOST', '') }}" # only where it is not the account's usual one
      port: "{{ env_var('SNOWFLAKE_PORT', '443') | int }}"
      protocol: "{{ env_var('SNOWFLAKE_PROTOCOL', 'https') }}"
