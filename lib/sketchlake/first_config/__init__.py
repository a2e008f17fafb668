"""`init --from`: guesses a working config from the first rows of an input."""
