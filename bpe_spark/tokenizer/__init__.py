"""`Tokenizer`, reading and writing its files, and the encoder."""
