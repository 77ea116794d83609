"""One module for each `--model`: how it splits text, and how it learns from the word table."""
