"""Where Spark and Hadoop keep their settings. Nothing here imports pyspark."""

import os
from collections.abc import Collection, Iterator
from importlib.util import find_spec
from pathlib import Path


def mention(prefixes: Collection[str]) -> bool:
    """Whether a Spark started here may have settings that start with one of `prefixes`."""
    return any(prefix in text for prefix in prefixes for text in _texts())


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
