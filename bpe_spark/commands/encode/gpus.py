"""Share out encoding among GPUs: every one on this machine, or those that Spark gives its tasks."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any

from bpe_spark.commands.encode.encoding import Encoding
from bpe_spark.commands.encode.folder import Part
from bpe_spark.engine.interface import Engine, Job
from bpe_spark.engine.spark.gpus import assigned_gpu
from bpe_spark.engine.task import Task
from bpe_spark.errors import BpeSparkError
from bpe_spark.progress import Progress
from bpe_spark.settings.shard_requests import EncodeRequest
from bpe_spark.tokenizer.gpu.encoder import GpuEncoder, visible_gpus
from bpe_spark.tokenizer.tokenizer import Tokenizer

_THREADS = 8  # A core reads and writes far less than a GPU encodes.
_OnParts = Callable[[Encoding, Task, Iterable[Any]], dict[int, Part]]


def usable_gpus(request: EncodeRequest, engine: Engine, tokenizer: Tokenizer) -> int | None:
    """How many this machine has, or None on Spark. Raises unless they can run `tokenizer`."""
    # A refusal of the tokenizer comes first, since no GPU would mend that.
    GpuEncoder(tokenizer.spec, split_special_tokens=bool(request.wanted.split_special_tokens))
    count = _find_gpus(engine)
    if count and request.resources.partitions:
        Progress().warn(
            "--partitions is not used, as --device cuda has one task for each of this machine's "
            "GPUs. CUDA_VISIBLE_DEVICES chooses them."
        )
    return count


def _find_gpus(engine: Engine) -> int | None:
    """Asks in a task, where CUDA will run. Raises if that has no GPU to use."""
    with engine.running(Job("finding GPUs", 0, 0)):
        ((count, problem),) = engine.map(_look, [None])
    if problem:
        raise BpeSparkError(problem)
    return count


def _look(*_: object) -> Iterator[tuple[int | None, str]]:
    try:
        on_spark, count = assigned_gpu() is not None, visible_gpus()
    except BpeSparkError as error:
        yield None, str(error)
    else:
        yield None if on_spark else count, ""


def task_gpu() -> int:
    """Outside Spark it is the first, unless `on_gpu` says otherwise."""
    return assigned_gpu() or 0


def on_gpu(
    work: _OnParts, encoding: Encoding, task: Task, numbered: tuple[int, list[Any]]
) -> dict[int, Part]:
    """Do a task's parts on several threads, so that reading, encoding and writing overlap.

    `numbered` is the task's number, which is its GPU's unless Spark gives one, and its parts.
    """
    (number, parts), encoder = numbered, encoding.encoder
    assert isinstance(encoder, GpuEncoder)
    gpu = number if (assigned := assigned_gpu()) is None else assigned
    waiting, done = iter(parts), {}
    with ThreadPoolExecutor(_THREADS) as threads:
        shares = [
            threads.submit(work, encoding._replace(encoder=encoder.on_gpu(gpu)), task, waiting)
            for _ in parts[:_THREADS]
        ]
        try:
            for share in as_completed(shares):
                done.update(share.result())
        finally:
            deque(waiting, 0)  # After a failure, no thread takes another part.
    return done
