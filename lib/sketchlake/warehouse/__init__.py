"""The warehouse: each table's contract, the Delta writer, and the reader that needs no JVM."""
