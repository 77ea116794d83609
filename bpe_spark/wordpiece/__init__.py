"""WordPiece, on arrays."""
