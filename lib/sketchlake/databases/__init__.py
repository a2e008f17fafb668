"""MySQL, MariaDB and PostgreSQL through their Python drivers, which work in a task of either engine."""
