"""One home for each command, from its options to its output."""
