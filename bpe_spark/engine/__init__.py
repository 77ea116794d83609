"""Where tasks run, and the memory that each may take."""
