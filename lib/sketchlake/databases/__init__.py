"""Access to MySQL, MariaDB and PostgreSQL through Python drivers, which work in the tasks of both engines."""
