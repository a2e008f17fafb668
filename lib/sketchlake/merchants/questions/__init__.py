"""The questions about merchants. They read the tables, and start no JVM."""
