"""Tables, views, dynamic tables and shares in Snowflake."""
