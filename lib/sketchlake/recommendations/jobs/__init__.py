"""The jobs that write the tables of recommendations."""
