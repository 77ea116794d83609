"""`decode` and `Shards`: read token shards back, with no Spark."""
