"""The jobs that encode: the parts of files, or a DataFrame into shards or in place."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import pyarrow as pa

from bpe_spark.commands.encode.encoding import Encoding
from bpe_spark.commands.encode.folder import Part
from bpe_spark.commands.encode.gpus import on_gpu
from bpe_spark.commands.encode.parquet import IDS
from bpe_spark.commands.encode.writers import encoded_batch
from bpe_spark.corpus.columns import text_holders
from bpe_spark.corpus.documents import Tally
from bpe_spark.corpus.ranges import FileRange, work_bytes
from bpe_spark.engine.cluster import Cluster, Task
from bpe_spark.errors import BpeSparkError, LongWordError
from bpe_spark.settings.reading import ReadOptions
from bpe_spark.stages.reading import frame_documents, map_frame, read_ranges
from bpe_spark.stages.sources import Source
from bpe_spark.tokenizer.encoder import Encoder
from bpe_spark.tokenizer.gpu.encoder import GpuEncoder


def encode_files(
    cluster: Cluster, encoding: Encoding, source: Source, missing: Mapping[int, list[list[int]]]
) -> dict[int, Part]:
    """Each task does many parts, so that its cache stays warm."""
    if not missing:
        return {}
    parts = [
        (number, [FileRange(source.files[file], start, end) for file, start, end in ranges])
        for number, ranges in missing.items()
    ]
    parts.sort(key=lambda part: -sum(map(work_bytes, part[1])))
    splits = [split for _, each in parts for split in each]
    tasks = min(len(parts), encoding.gpus or cluster.task_count(sum(map(work_bytes, splits))))
    groups = [sorted(parts[first::tasks]) for first in range(tasks)]
    size = sum(split.end - split.start for split in splits)
    if isinstance(encoding.encoder, GpuEncoder):
        function = partial(on_gpu, _on_files, encoding)
        done = cluster.map("encode", function, list(enumerate(groups)), size)
    else:
        done = cluster.map("encode", partial(_on_files, encoding), groups, size)
    return {number: part for group in done for number, part in group.items()}


def _on_files(
    encoding: Encoding, task: Task, parts: Iterable[tuple[int, list[FileRange]]]
) -> dict[int, Part]:
    done = {}
    for number, splits in parts:
        if part := encoding.records.load(number):  # An earlier attempt at this task got so far.
            task.advance(sum(split.end - split.start for split in splits))
        else:
            tally = Tally()
            batches = read_ranges(task, splits, encoding.options, tally, encoding.columns)
            try:
                part = encoding.part(task, batches, tally)
            except LongWordError as error:
                first, last = splits[0].file.location, splits[-1].file.location
                where = first if first == last else f"a file from {first} to {last}"
                raise BpeSparkError(f"in {where}, {error}") from None
            task.workspace.check_owner()
            encoding.records.commit(number, part)
        done[number] = part
    return done


def encode_frame(cluster: Cluster, encoding: Encoding, frame: Any) -> dict[int, Part]:
    """Each partition is a part.

    A DataFrame may deal its rows differently each time that it runs, so no part is recorded for a
    later run, and those that count are the ones whose attempts Spark accepts.
    """
    options, columns = encoding.options, encoding.columns
    return dict(map_frame(cluster, "encode", encoding.part, frame, options, columns))


def with_ids(frame: Any, encoder: Encoder, options: ReadOptions) -> Any:
    """`frame` with a last column of ids, in place of any that it had."""
    from bpe_spark.engine.spark.frames import with_ids_column

    names = text_holders(frame.columns, options)
    if IDS not in names:
        frame = frame.drop(IDS)
    holders = {name: frame.columns.index(name) for name in names}
    return with_ids_column(frame, IDS, partial(_append_ids, encoder, holders, options))


def _append_ids(
    encoder: Encoder,
    holders: Mapping[str, int],
    options: ReadOptions,
    batches: Iterator[pa.RecordBatch],
) -> Iterator[pa.RecordBatch]:
    for documents, rows in frame_documents(batches, holders, options, Tally()):
        ids, offsets = encoder.encode(documents)
        column = encoded_batch(ids.astype("int32"), offsets, rows.select([0])).column(0)
        yield rows.append_column(IDS, column)
