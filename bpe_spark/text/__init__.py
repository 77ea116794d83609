"""From documents to counted words: added tokens, normalising, splitting and counting."""
