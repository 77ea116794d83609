"""`check`: whether each library that reads a tokenizer's folder gives its ids."""
