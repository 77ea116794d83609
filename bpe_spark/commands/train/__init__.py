"""`train`: learn a tokenizer, and publish its folder."""
