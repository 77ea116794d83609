"""What every kernel is built from: numba's set-up, the hash table, and ragged arrays."""
