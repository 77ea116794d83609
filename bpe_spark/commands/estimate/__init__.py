"""`estimate`: tell from a sample what `train` would need."""
