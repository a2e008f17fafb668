"""The questions about recommendations. They read the tables, and start no JVM."""
