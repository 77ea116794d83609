"""From words to ids: the tables of each model, and the cache in front of them."""
