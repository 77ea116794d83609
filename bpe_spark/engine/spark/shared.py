"""What the engines of classic Spark and of Spark Connect do alike."""

from abc import abstractmethod
from contextlib import ExitStack

from bpe_spark.engine.interface import Engine
from bpe_spark.engine.spark.cores import is_local


class SparkEngine(Engine):
    _exit: ExitStack
    """Stops whatever the engine has started."""

    @property
    @abstractmethod
    def _settings(self) -> dict[str, str]:
        """Those of the session, which is started if need be."""

    def close(self) -> None:
        self._exit.close()

    @property
    def task_cores(self) -> int:
        return int(self._settings.get("spark.task.cpus", "1"))

    @property
    def is_one_machine(self) -> bool:
        return is_local(self._settings.get("spark.master", ""))
