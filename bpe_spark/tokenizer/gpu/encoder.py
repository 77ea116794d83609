"""An `Encoder` whose splitting and merging run on a GPU.

The CPU still cuts out added tokens and normalises. It also takes what is rare and would stall a
GPU: a pattern with no automaton, a very long run, and a document that is larger than a load.
"""

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from functools import partial
from threading import Lock
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from bpe_spark.bpe.encoding import BpeTables
from bpe_spark.errors import BpeSparkError
from bpe_spark.kernels.jit import Array
from bpe_spark.kernels.words import copy_spans, offsets_of
from bpe_spark.storage.records import Json
from bpe_spark.text.specials import Segments
from bpe_spark.tokenizer.encoder import Encoder, Kernels
from bpe_spark.tokenizer.encoding.word_cache import NO_TOKEN, WordCache
from bpe_spark.tokenizer.gpu.joining import LeftRuns, join
from bpe_spark.tokenizer.tokenizer_json import model_type

if TYPE_CHECKING:
    from bpe_spark.tokenizer.gpu.lane import Gpu, Lane

LOAD_BYTES = 16 << 20
"""Text that goes to the GPU at a time: enough to fill its threads and to outweigh the launches."""
_CACHE_BYTES = 8 << 20  # For the few runs that the CPU merges.

_Encoded = tuple[pa.RecordBatch, Array, Array]
_gpus: dict[int, "Gpu"] = {}
_opening = Lock()


def visible_gpus() -> int:
    """At least one, or it raises. It starts CUDA in this process, but makes no context."""
    try:
        import numba_cuda  # noqa: F401  Without it, `numba.cuda` is an older one.
        from numba import cuda
    except (ImportError, AttributeError) as error:  # The latter is from a numpy that is too new.
        raise BpeSparkError(
            f"--device cuda cannot load numba-cuda ({error}). Install bpe-spark with its "
            "`gpu` extra."
        ) from None
    if not cuda.is_available() or not len(cuda.gpus):
        raise BpeSparkError(
            "--device cuda found no NVIDIA GPU that it can use. Check nvidia-smi and "
            "CUDA_VISIBLE_DEVICES, or use --device cpu."
        )
    return len(cuda.gpus)


class _Waiting(NamedTuple):
    """A batch in a load."""

    batch: pa.RecordBatch
    segments: Segments
    inserts: Array

    @property
    def size(self) -> int:
        return self.segments.offsets.item(-1) - self.segments.offsets.item(0)

    @property
    def room(self) -> int:
        """A lane has as many cells for offsets as for bytes."""
        return self.size + len(self.segments.offsets)


class GpuEncoder(Encoder):
    """Gives the same ids as `Encoder`, and takes the same options. Raises unless it runs a BPE.

    `choose_gpu` gives the GPU's number, in the process that encodes. Only that process needs one.
    """

    def __init__(self, spec: Json, choose_gpu: Callable[[], int] = int, **options: Any) -> None:
        super().__init__(spec, **options)
        if not isinstance(self._engine, Kernels):
            raise _refusal(f"this tokenizer is run by {self.engine}")
        if not isinstance(tables := self._engine.segmenter.tables, BpeTables):
            raise _refusal(f"this tokenizer's model is {model_type(spec)}")
        self._tables, self._choose_gpu = tables, choose_gpu
        self._is_checked = False
        self._cache: WordCache | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_engine": copy(self._engine), "_is_checked": False, "_cache": None}

    def on_gpu(self, number: int) -> "GpuEncoder":
        """A copy for another thread, which uses that GPU."""
        other = copy(self)
        other._choose_gpu = partial(int, number)
        return other

    def encode(self, documents: pa.StringArray) -> tuple[Array, Array]:
        return next(self.encode_batches([pa.record_batch([documents], ["text"])]))[1:]

    def encode_batches(self, batches: Iterable[pa.RecordBatch]) -> Iterator[_Encoded]:
        """Batches stay as they came, so that shards are the same as the CPU's, byte for byte."""
        load: list[_Waiting] = []
        filled = 0
        for batch in batches:
            waiting = self._prepared(batch)
            # Kept columns wait in the host's memory too.
            room = max(waiting.room, batch.nbytes) if waiting else 0
            if load and (not waiting or filled + room > LOAD_BYTES):
                yield from self._encode_load(load)
                load, filled = [], 0
            if waiting:
                load.append(waiting)
                filled += room
            else:
                yield batch, *super().encode(batch.column(0))
        if load:
            yield from self._encode_load(load)

    @property
    def _kernels(self) -> Kernels:
        assert isinstance(self._engine, Kernels)
        return self._engine

    def _prepared(self, batch: pa.RecordBatch) -> _Waiting | None:
        """None if it has no text, or more than a load."""
        if not len(documents := batch.column(0)):
            return None
        if documents.null_count:
            documents = documents.fill_null("")
        waiting = _Waiting(batch, *self._kernels.segments(documents, *self._bos_and_eos))
        return waiting if waiting.size and waiting.room <= LOAD_BYTES else None

    def _encode_load(self, load: list[_Waiting]) -> list[_Encoded]:
        gpu = _opened(number := self._choose_gpu())
        with gpu.lane() as lane:
            encoded = list(self._results(lane, load, *self._merge(gpu, lane, load)))
        if not self._is_checked:
            batch, *found = encoded[0]
            if not all(map(np.array_equal, found, super().encode(batch.column(0)))):
                raise BpeSparkError(
                    f"GPU {number} gave other ids than the CPU for the same text, so none of them "
                    "were written. Use --device cpu, and please report this."
                )
            self._is_checked = True
        return encoded

    def _merge(self, gpu: "Gpu", lane: "Lane", load: list[_Waiting]) -> tuple[Array, Array]:
        """Returns the starts and the ends of the runs that are left to the CPU."""
        splitter, texts = self._kernels.splitter, [each.segments for each in load]
        automata = [scanner.automaton for scanner in splitter.scanners if scanner.automaton]
        tables = gpu.tables(self._tables, automata)
        lane.fill((each.data, each.pieces) for each in texts)
        if len(automata) < len(splitter.scanners) or not all(map(lane.find_words, tables.automata)):
            lane.fill((each.data, words) for each in texts for words in splitter.words(each, None))
        return lane.merge(tables)

    def _results(
        self, lane: "Lane", load: list[_Waiting], starts: Array, ends: Array
    ) -> Iterator[_Encoded]:
        """Join the GPU's ids, those of the runs that it left, and those that are inserted."""
        firsts = offsets_of(np.array([each.size for each in load]))
        marks = [
            each.segments.offsets - each.segments.offsets[0] + first
            for each, first in zip(load, firsts, strict=False)
        ]
        ids, all_places = lane.ids(np.concatenate([*marks, starts]))
        *places, run_places = np.split(all_places, np.cumsum(list(map(len, marks))))
        runs = LeftRuns(starts, run_places, *self._merge_on_cpu(lane.text, starts, ends))
        for (batch, segments, inserts), *own in zip(load, marks, places, strict=True):
            joined, offsets = join(ids, runs, inserts, *own)
            yield batch, joined, offsets[np.append(True, segments.followers < 0)]

    def _merge_on_cpu(self, text: Array, starts: Array, ends: Array) -> tuple[Array, Array]:
        offsets = offsets_of(ends - starts)
        if not len(starts):
            return np.empty(0, self.dtype), offsets
        runs = np.empty(offsets[-1], np.uint8)
        copy_spans(text, starts, offsets, 1, runs)
        if self._cache is None:  # A run may be part of a word, so it is never taken whole.
            self._cache = WordCache(self._tables._replace(whole=None), self.dtype, _CACHE_BYTES)
        return self._cache.encode(runs, [offsets], offsets, np.full((2, len(offsets)), NO_TOKEN))


def _refusal(cause: str) -> BpeSparkError:
    return BpeSparkError(f"--device cuda runs only our BPE kernels, and {cause}. Use --device cpu.")


def _opened(number: int) -> "Gpu":
    from bpe_spark.tokenizer.gpu.lane import Gpu

    with _opening:
        if number not in _gpus:
            _gpus[number] = Gpu(number, LOAD_BYTES)
        return _gpus[number]
