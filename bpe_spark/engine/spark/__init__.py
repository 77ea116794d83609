"""The Spark engine: the only code that imports pyspark."""
