"""The host's side of the kernels: a GPU's tables, and the lanes that carry text through it."""

import atexit
import queue
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from bpe_spark.bpe.encoding import BpeTables
from bpe_spark.kernels.jit import Array
from bpe_spark.text.automaton import Automaton
from bpe_spark.tokenizer.gpu import merging, packing, scanning
from bpe_spark.tokenizer.gpu.device import CHUNK, DeviceArray, launch

LANES = 4
"""So that while one lane's kernels run, others are being filled, copied and emptied."""
MOST_ROUNDS = 64
"""A round corrects one more chunk of a word such as a long number. Beyond this a CPU is quicker."""
_LONGEST_CHARACTER = 4
_LOW_HALF = 0xFFFFFFFF


class DeviceTables(NamedTuple):
    model: merging.MergeTables
    cuts: merging.CutTables
    automata: list[Automaton]


class Gpu:
    """One GPU, for all the threads of a process. Its lanes last as long as it does."""

    def __init__(self, number: int, capacity: int) -> None:
        """It starts CUDA, which numba does not guard. So make one at a time."""
        self._device, self._capacity = cuda.gpus[number], capacity
        self._idle: queue.LifoQueue[Lane | None] = queue.LifoQueue()
        for _ in range(LANES):
            self._idle.put(None)  # A lane is made only once all the others are busy.
        self._allocating = threading.Lock()
        self._latest: tuple[BpeTables, DeviceTables] | None = None
        # numba frees the arrays at exit, and that needs a context in the main thread.
        atexit.register(cuda.select_device, number)

    @contextmanager
    def lane(self) -> Iterator["Lane"]:
        """Wait for a free one. Within this, the thread's calls to CUDA go to this GPU."""
        lane = self._idle.get()
        try:
            with self._device:
                if lane is None:
                    with self._allocating:
                        lane = Lane(self._capacity)
                yield lane
        finally:
            self._idle.put(lane)

    def tables(self, tables: BpeTables, automata: Sequence[Automaton]) -> DeviceTables:
        """Call it within `lane`. The latest tokenizer's tables stay on the GPU."""
        with self._allocating:
            if self._latest is None or self._latest[0] is not tables:
                model, cuts = map(_uploaded, merging.laid_out(tables))
                uploaded = DeviceTables(model, cuts, list(map(_uploaded, automata)))
                cuda.synchronize()
                self._latest = tables, uploaded
            return self._latest[1]


def _uploaded(value: Any) -> Any:
    """With each array in some tuples made flat and moved to the GPU. An empty one gets a cell."""
    if isinstance(value, np.ndarray):
        return cuda.to_device(value.flatten() if value.size else np.zeros(1, value.dtype))
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(_uploaded, value))
    return value


class Lane:
    """A stream, and room for `capacity` bytes of text at each step. Nothing else is allocated.

    For each byte, that is 26 bytes on the GPU and 6 of pinned memory on the host.
    """

    def __init__(self, capacity: int) -> None:
        cells = _padded(capacity)
        chunks = cells // CHUNK
        self._stream, self._size = cuda.stream(), 0
        self.text = cuda.pinned_array(cells, np.uint8)
        """The host's copy of what the lane was filled with."""
        self._host_begins = cuda.pinned_array(cells, np.uint8)
        self._host_ids = cuda.pinned_array(cells, np.uint32)
        self._text, self._begins = _device_arrays(2, cells, np.uint8)
        self._inputs, self._states = _device_arrays(2, cells, np.uint16)
        self._marks, self._packed, self._places = _device_arrays(3, cells, np.uint32)
        self._left_over = cuda.device_array(cells, np.int64)
        self._exits = _device_arrays(2, chunks, np.uint16)
        self._offsets = cuda.device_array(chunks, np.uint32)
        self._counter = cuda.device_array(1, np.int32)

    def fill(self, texts: Iterable[tuple[Array, Array]]) -> None:
        """Lay texts end to end. Each is an array, and the offsets of some pieces in it."""
        text, begins, size = self.text, self._host_begins, 0
        for data, pieces in texts:
            first, last = pieces.item(0), pieces.item(-1)
            end = size + last - first
            text[size:end], begins[size:end] = data[first:last], 0
            begins[size:][pieces - pieces[0]] = 1
            size = end
        self._size, cells = size, _padded(size)
        text[size:cells], begins[size:cells] = 0, 1
        self._put(text[:cells], self._text)
        self._put(begins[:cells], self._begins)

    def find_words(self, automaton: Automaton) -> bool:
        """Split the pieces further. Returns False, and leaves them, if that takes too long."""
        cells, (classes, backward, forward) = _padded(self._size), automaton
        self._launch(scanning.classify, cells, self._text, self._begins, classes, self._inputs)
        if not self._run(backward, -1, self._inputs, self._states):
            return False
        if not self._run(forward, 1, self._states, self._inputs):
            return False
        self._launch(scanning.mark_words, cells, self._inputs, self._begins)
        return True

    def merge(self, tables: DeviceTables) -> tuple[Array, Array]:
        """Merge within the pieces. Returns the starts and ends of the runs that are left over."""
        size, words = self._size, (self._text, self._begins)
        self._launch(merging.mark_runs, size, tables.cuts, *words, self._marks)
        if tables.model.has_whole_words:
            self._launch(merging.uncut_whole_words, size, tables.model, *words, self._marks)
        runs, results = self._pack(), (self._marks, self._left_over, self._counter)
        self._clear_counter()
        self._launch(merging.merge_runs, runs, tables.model, *words, size, self._packed, *results)
        left_over = np.sort(self._get(self._left_over, np.empty(self._read_counter(), np.int64)))
        return (left_over >> 32).astype(np.uint32), (left_over & _LOW_HALF).astype(np.uint32)

    def ids(self, offsets: Array) -> tuple[Array, Array]:
        """The ids, which the next call overwrites, and where `offsets` in the text fall in them."""
        count = self._pack()
        self._put(offsets, self._places)
        self._launch(packing.move_places, len(offsets), self._marks, self._offsets, self._places)
        places = self._get(self._places, np.empty_like(offsets))
        return self._get(self._packed, self._host_ids[:count]), places

    def _run(
        self, moves: DeviceArray, direction: int, inputs: DeviceArray, states: DeviceArray
    ) -> bool:
        """Returns whether the chunks came to agree."""
        chunks = _padded(self._size) // CHUNK
        for round_ in range(MOST_ROUNDS):
            self._exits.reverse()
            self._clear_counter()
            arrays = inputs, states, *self._exits, self._counter
            self._launch(scanning.run_automaton, chunks, moves, direction, round_ > 0, *arrays)
            if round_ and not self._read_counter():
                return True
        return False

    def _pack(self) -> int:
        """Copy the marks that hold something to `_packed`, and return their number."""
        chunks, arrays = self._size // CHUNK + 1, (self._marks, self._size, self._offsets)
        self._launch(packing.count_chunks, chunks, *arrays)
        counts = self._get(self._offsets, self._host_ids[:chunks])
        ends = np.cumsum(counts, dtype=np.uint32)
        self._put(ends - counts, self._offsets)
        self._launch(packing.pack, chunks, *arrays, self._packed)
        return int(ends[-1])

    def _clear_counter(self) -> None:
        self._put(np.zeros(1, np.int32), self._counter)

    def _read_counter(self) -> int:
        return int(self._get(self._counter, np.empty(1, np.int32))[0])

    def _launch(self, kernel: Any, count: int, *arguments: Any) -> None:
        launch(kernel, self._stream, count, *arguments)

    def _put(self, source: Array, target: DeviceArray) -> None:
        """Like `_get`, it waits for the stream. Overlap comes from the other lanes."""
        target[: len(source)].copy_to_device(source, stream=self._stream)
        self._stream.synchronize()

    def _get(self, source: DeviceArray, target: Array) -> Array:
        if len(target):
            source[: len(target)].copy_to_host(target, stream=self._stream)
            self._stream.synchronize()
        return target


def _device_arrays(count: int, size: int, dtype: type) -> list[DeviceArray]:
    return [cuda.device_array(size, dtype) for _ in range(count)]


def _padded(size: int) -> int:
    """Whole chunks, with room to read a character past the end."""
    return ((size + _LONGEST_CHARACTER) // CHUNK + 1) * CHUNK
