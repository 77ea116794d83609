"""`evaluate`: measure tokenizers on held-out text, and report on them."""
