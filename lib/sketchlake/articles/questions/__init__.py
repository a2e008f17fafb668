"""The questions about articles. They read the tables, and start no JVM."""
