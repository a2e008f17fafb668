"""The questions about audiences. They read the tables, and start no JVM."""
