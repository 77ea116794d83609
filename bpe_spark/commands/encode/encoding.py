"""What a task does with one part: encode its documents, and write them to their side's shards."""

import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa

from bpe_spark.commands.encode.folder import TRAIN, VALIDATION, Part, PartRecords
from bpe_spark.commands.encode.writers import ShardFormat, encoded_batch
from bpe_spark.corpus.documents import Tally
from bpe_spark.engine.cluster import Task
from bpe_spark.kernels.jit import Array, int64, kernel, pointer
from bpe_spark.kernels.table import hashes
from bpe_spark.kernels.words import copy_span, from_strings, to_column
from bpe_spark.settings.reading import ReadOptions
from bpe_spark.tokenizer.encoder import Encoder

# Appended shards must put a text on the side that earlier ones did, so this never changes.
# It is out of the range of --seed, so that no --sample picks the same documents.
_VALIDATION_SEED = 2**62 + 2
_WAITING_IN_MEMORY = 4 << 20


class Encoding(NamedTuple):
    """What a task needs to turn documents into shards."""

    encoder: Encoder
    form: ShardFormat
    options: ReadOptions
    columns: Sequence[str]
    records: PartRecords
    validation: float | None = None
    splits_special_tokens: bool = False
    gpus: int | None = None
    """How many of this machine's to use, if the encoder runs on them and Spark gives none."""

    def part(self, task: Task, batches: Iterable[pa.RecordBatch], tally: Tally) -> Part:
        found: Counter[str] = Counter()
        encoded = (self._counted(*each, found) for each in self.encoder.encode_batches(batches))
        if not self.validation:
            shards = self.form.write(task.workspace, (each.as_batch() for each in encoded))
            return Part(shards, tally, **found)
        with tempfile.SpooledTemporaryFile(_WAITING_IN_MEMORY, prefix="bpe-spark-") as file:
            waiting = _Waiting(file)
            training = _hold_out(encoded, self.validation, waiting)
            shards = self.form.write(task.workspace, training, TRAIN)
            shards += self.form.write(task.workspace, waiting.batches(), VALIDATION)
        return Part(shards, tally, **found)

    def _counted(
        self, batch: pa.RecordBatch, ids: Array, offsets: Array, found: Counter[str]
    ) -> "_Encoded":
        encoder, documents = self.encoder, batch.column(0)
        if self.splits_special_tokens:
            found["special_texts"] += int(encoder.special_texts(documents).sum())
        if encoder.unknown_id is not None:
            found["unknown_tokens"] += _count(ids, encoder.unknown_id)
            # GPT-2's kind has one token for every role, and those that we add are not unknown.
            added = (encoder.bos_id, encoder.eos_id).count(encoder.unknown_id)
            found["unknown_tokens"] -= added * len(documents)
        return _Encoded(ids, offsets, _without_dictionaries(batch))


class _Encoded(NamedTuple):
    ids: Array
    offsets: Array
    rows: pa.RecordBatch
    """The documents, and then the columns that are kept."""

    def as_batch(self) -> pa.RecordBatch:
        return encoded_batch(*self)

    def sides(self, held_out: Array) -> tuple[pa.RecordBatch, pa.RecordBatch]:
        """The rows that are not among the rising `held_out`, and those that are."""
        ids, offsets = np.empty_like(self.ids), np.empty(len(self.offsets) + 1, np.uint32)
        kept_rows = _put_last(self.ids, self.offsets, held_out, ids, offsets)
        kept, held = offsets[: kept_rows + 1], offsets[kept_rows + 1 :]
        kept_columns = held_columns = self.rows
        if self.rows.num_columns > 1:  # The text is not needed, and would be slow to take.
            others = self.rows.set_column(0, "text", pa.nulls(self.rows.num_rows))
            kept_columns = others.take(to_column(np.delete(np.arange(others.num_rows), held_out)))
            held_columns = others.take(to_column(held_out))
        return (
            encoded_batch(ids[: kept[-1]], kept, kept_columns),
            encoded_batch(ids[kept[-1] :], held, held_columns),
        )


@kernel
def _put_last(ids: Array, offsets: Array, rows: Array, new_ids: Array, new_offsets: Array) -> int:
    """Copy the ids with those of the rising `rows` last, and return how many rows come first.

    `new_offsets` gets the offsets of the first rows and then those of the last, each from 0.
    The rows between two that go last are copied in one run.
    """
    read, write, start_of, new_start = (
        pointer(ids),
        pointer(new_ids),
        pointer(offsets),
        pointer(new_offsets),
    )
    kept_rows, first, size = len(offsets) - 1 - len(rows), 0, 0
    new_start[0] = new_start[kept_rows + 1] = 0
    for passed in range(len(rows) + 1):
        end = rows[passed] if passed < len(rows) else len(offsets) - 1
        shift = int64(start_of[first]) - size
        for row in range(first, end):
            new_start[row - passed + 1] = start_of[row + 1] - shift
        size = copy_span(read, int64(start_of[first]), int64(start_of[end]), write, size)
        first = end + 1
    kept_size = size
    for passed, row in enumerate(rows):
        size = copy_span(read, int64(start_of[row]), int64(start_of[row + 1]), write, size)
        new_start[kept_rows + passed + 2] = size - kept_size
    return kept_rows


@kernel
def _count(ids: Array, wanted: int) -> int:
    """Comparing in numpy would take a byte for each id of a giant document."""
    found = 0
    for at in range(len(ids)):
        found += ids[at] == wanted
    return found


def _hold_out(
    encoded: Iterable[_Encoded], share: float, validation: "_Waiting"
) -> Iterator[pa.RecordBatch]:
    """Yield the documents for training. A hash of its text decides each one's side."""
    for each in encoded:
        digests = hashes(*from_strings(each.rows.column(0)), _VALIDATION_SEED)
        held_out = np.flatnonzero(digests < np.uint64(share * 2**64))
        if len(held_out):
            training, held = each.sides(held_out)
            validation.add(held)
            yield training
        else:
            yield each.as_batch()


class _Waiting:
    """Batches that wait in `file`, since a task writes one shard at a time."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._stored: list[tuple[pa.Schema, int]] = []

    def add(self, batch: pa.RecordBatch) -> None:
        self._stored.append((batch.schema, self._file.write(batch.serialize())))

    def batches(self) -> Iterator[pa.RecordBatch]:
        self._file.seek(0)
        for schema, size in self._stored:
            yield pa.ipc.read_record_batch(self._file.read(size), schema)


def _without_dictionaries(batch: pa.RecordBatch) -> pa.RecordBatch:
    """They differ from batch to batch."""
    columns = [
        c.dictionary_decode() if pa.types.is_dictionary(c.type) else c for c in batch.columns
    ]
    return pa.RecordBatch.from_arrays(columns, batch.schema.names)
