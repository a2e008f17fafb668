"""How each kind of file, table and database is read."""
