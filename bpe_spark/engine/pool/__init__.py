"""The engine for one machine: a pool of Python processes, with no Java and no pyspark."""
