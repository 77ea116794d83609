"""`prune`: shrink a tokenizer to what a corpus needs."""
