"""Object-store settings from Spark's and Hadoop's own files, for a run that has no Spark."""

import os
from collections.abc import Collection, Iterator
from importlib.util import find_spec
from pathlib import Path


def stored_settings(prefixes: Collection[str]) -> dict[str, str]:
    """The Hadoop settings that start with one of `prefixes`.

    Such files have includes and variables, so Spark itself is started to read them. That happens
    only where one of them mentions a prefix.
    """
    if not prefixes or not any(prefix in text for text in _texts() for prefix in prefixes):
        return {}
    from bpe_spark.engine.spark.classic import Classic

    with Classic(None, "local[1]", submitted=False) as spark:
        return spark.hadoop_settings(prefixes)


def _texts() -> Iterator[str]:
    yield os.environ.get("PYSPARK_SUBMIT_ARGS", "")
    for folder in (spark_conf_folder(), *map(os.environ.get, ("HADOOP_CONF_DIR", "YARN_CONF_DIR"))):
        for pattern in ("spark-defaults.conf", "*-site.xml") if folder else ():
            for path in Path(folder or "").glob(pattern):
                yield path.read_text("latin-1") if os.access(path, os.R_OK) else ""


def spark_conf_folder() -> str | None:
    if folder := os.environ.get("SPARK_CONF_DIR"):
        return folder
    if home := os.environ.get("SPARK_HOME"):
        return f"{home}/conf"
    package = find_spec("pyspark")  # Which does not import it.
    return str(Path(package.origin).with_name("conf")) if package and package.origin else None
