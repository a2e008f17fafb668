"""The web page and its JSON API. They call the same code as the command line's questions."""
