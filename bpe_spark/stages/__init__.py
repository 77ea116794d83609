"""The jobs that commands and models share: reading, counting, summing and merging."""
