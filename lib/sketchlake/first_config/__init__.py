"""`init --from`: a config that runs, guessed from the first rows of an input."""
