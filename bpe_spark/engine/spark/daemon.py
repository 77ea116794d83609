"""Spark's Python daemon, for local mode, without Spark's archives at the front of the path.

Spark puts a zip of pyspark there, from which every worker compiles each module anew. The same
package is installed, with its bytecode, which saves over a second.
"""

import os
import sys

if __name__ == "__main__":
    sys.path[:] = [
        entry for entry in sys.path if not entry.endswith(("pyspark.zip", "-src.zip", ".jar"))
    ]
    from pyspark.daemon import manager

    # Errors reach the driver by socket. This would only show workers hanging up at the end.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
    manager()
