"""The warehouse: table contracts, and the code that writes and reads Delta tables without Java."""
