"""PostgreSQL, MariaDB and MySQL."""
