"""The questions about places. They read the tables, and start no JVM."""
