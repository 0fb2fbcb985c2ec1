"""Tables and views in MySQL 8 or MariaDB 10.5, or later."""
