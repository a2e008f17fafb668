"""A reader for each kind of file, table and database. `sources/source.py` defines their interface."""
