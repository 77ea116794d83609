"""`encode`: plan the parts, encode them, shuffle, and publish the shards."""
