"""`count`: store the word table, for later runs to train from."""
