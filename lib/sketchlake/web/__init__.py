"""The web page and its JSON API, over the same code as the commands that start no JVM."""
