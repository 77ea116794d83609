"""The hash table: short sequences to int64 values, in a fixed amount of memory.

It counts words, fragments and pairs, and caches merged runs. A slot is two uint64 of key and a
value. A key of up to 15 bytes is held in the slot, with its length in the top byte. A longer key
is held in an arena, and the slot has half of its hash, its length and its place. When counting, a
sieve stands in front of the table.
"""

import math
import secrets
from collections.abc import Iterator

import numpy as np
import numpy.typing as npt

from bpe_spark.kernels.jit import (
    Array,
    Pointer,
    helper,
    int64,
    kernel,
    load64,
    mix,
    on_stack,
    pointer,
    prefetch,
    store64,
)
from bpe_spark.kernels.sieve import SIEVE_CELLS, sift
from bpe_spark.kernels.words import Words

MAX_WORD_BYTES = 8 << 20
"""The longest pre-token that we accept."""
NOTHING = np.empty(0, np.int64)

_KEYS, _ARENA_USED, _MOST_KEYS, _MOST_ARENA, _SEED = range(5)  # What `Table._state` holds.
_USE, _LIMITS = slice(_KEYS, _MOST_KEYS), slice(_MOST_KEYS, _SEED)
_LOAD = 0.7
_GROWING_LOAD = 0.5  # Probes get long above this, so a table that may grow does.
_GROWTH = 4
_LEAST_GROWING_SLOTS = 1 << 17
_SLOT_BYTES = 24
_MOST_SLOTS = 1 << 32  # A slot is chosen by half of a hash.
_ARENA_SHARE = 0.45
_UNEVENNESS = 1.125  # Keys dealt by hash fill some tables more than others.
_BATCH = 128  # Keys hashed and prefetched before any is looked up.
_BATCH_WORDS = 3 * _BATCH
_DRAIN_SLOTS, _DRAIN_BYTES = 1 << 15, 2 << 20  # About the most in one piece that comes out.
_SIEVE_LIFE = (
    1 << 22
)  # Keys after which its cells are given out anew, as the text may have changed.
_LONG = np.uint64(0xFF << 56)
_LOW_HALF = np.uint64(0xFFFFFFFF)
_PLACE = ~_LONG  # The bits of a long key's second word that say where it is in the arena.
_ODD = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD93)
_MASKS = np.array(
    [[(1 << 8 * min(size, 8)) - 1, (1 << 8 * max(size - 8, 0)) - 1] for size in range(17)],
    np.uint64,
).ravel()


class Table:
    """Takes at most `memory` bytes, and less if there will be at most `most_keys` keys.

    `arena_share` of the memory is for keys over 15 bytes. A table that `grows` starts small, which
    keeps it in the CPU's cache and spares the system clearing pages. Its keys then move.
    """

    def __init__(
        self,
        dtype: npt.DTypeLike,
        memory: int,
        most_keys: int = 1 << 31,
        arena_share: float = _ARENA_SHARE,
        grows: bool = False,
    ) -> None:
        self.dtype = np.dtype(dtype)
        affordable = int(memory * (1 - arena_share)) // _SLOT_BYTES
        slots = max(8, min(affordable, 2 * most_keys + 8, _MOST_SLOTS))
        arena, self._most_slots = max(memory - slots * _SLOT_BYTES, 1), slots
        while grows and slots >= _GROWTH * _LEAST_GROWING_SLOTS:
            slots = -(-slots // _GROWTH)
        # The spare room takes any one key, and costs no memory until it is written to.
        self._arena = np.empty(arena + 4 * MAX_WORD_BYTES + 16, np.uint8)
        # Keys come out of one table in slot order; with a shared seed they would crowd the next.
        self._state = np.array([0, 0, 0, arena, secrets.randbits(63)])
        self._clear_slots(slots)
        # The room that the load limit leaves must take all the sieve's keys.
        self._sieve = np.zeros((SIEVE_CELLS if slots >= 8 * SIEVE_CELLS else 0, 2), np.uint64)
        self._sieved = 0

    def __len__(self) -> int:
        return int(self._state[_KEYS])

    def add(
        self,
        symbols: Array,
        starts: Array,
        ends: Array,
        counts: Array = NOTHING,
        places: Array = NOTHING,
    ) -> int:
        """Add `counts[i]`, or 1, to each key `symbols[starts[i]:ends[i]]` until the table is full.

        Returns how many were added. Given `places`, it adds no counts, but writes there the index
        of each key's value in `slots.ravel()`. A new key's value is 0.
        """
        data, width = symbols.view(np.uint8), symbols.itemsize
        done = 0
        while True:
            keys = starts[done:], ends[done:], counts[done:], places[done:]
            done += _add(self.slots, self._arena, self._state, data, width, *keys)
            if done == len(starts) or not self._make_room():
                return done

    def count(
        self, symbols: Array, starts: Array, ends: Array, counts: Array = NOTHING
    ) -> Iterator[Words]:
        """Add keys whose `starts` rise, and yield the table's contents whenever it is full."""
        if self._sieved > _SIEVE_LIFE:
            self._empty_sieve()
            if not self._make_room():
                yield from self.drain()
        if len(self._sieve):
            self._sieved += len(starts)
            data, width = symbols.view(np.uint8), symbols.itemsize
            starts, ends, counts = sift(self._sieve, data, width, starts, ends, counts)
        done = 0
        while True:
            done += self.add(symbols, starts[done:], ends[done:], counts[done:])
            if done == len(starts):
                return
            yield from self.drain()

    def drain(self, above: int = 0) -> Iterator[Words]:
        """Empty the table, and yield in pieces the keys whose count is over `above`."""
        self._empty_sieve()
        step = min(
            _DRAIN_SLOTS, len(self.slots) * _DRAIN_BYTES // (int(self._state[_ARENA_USED]) + 1) + 1
        )
        for first in range(0, len(self.slots) if len(self) else 0, step):
            slots = self.slots[first : first + step]
            data, offsets, counts = _take_out(slots, self._arena, above)
            if len(counts):
                yield Words(data.view(self.dtype), offsets // self.dtype.itemsize, counts)
        self._state[_USE] = 0

    def _clear_slots(self, slots: int) -> None:
        self.slots = np.zeros((slots, 3), np.uint64)
        self._state[_MOST_KEYS] = slots * (_LOAD if slots == self._most_slots else _GROWING_LOAD)

    def _make_room(self) -> bool:
        """Grow if the slots are full and may, and say whether there is room for another key."""
        if len(self) >= self._state[_MOST_KEYS] and len(old := self.slots) < self._most_slots:
            self._clear_slots(min(_GROWTH * len(old), self._most_slots))
            _move(old, self.slots, self._state[_SEED])
        return bool((self._state[_USE] < self._state[_LIMITS]).all())

    def _empty_sieve(self) -> None:
        if self._sieved:
            keys, counts = self._sieve[self._sieve[:, 1] != 0].T.copy()
            starts = np.arange(0, keys.nbytes, 8, dtype=np.uint32)
            ends = starts + keys.view(np.uint8)[7::8] - np.uint32(1)
            limits, self._state[_LIMITS] = self._state[_LIMITS].copy(), 1 << 62
            self.add(keys.view(np.uint8), starts, ends, counts.view(np.int64))
            self._state[_LIMITS], self._sieve[:], self._sieved = limits, 0, 0

    def doubled(self) -> "Table":
        """Move the keys to a table with room for twice as many."""
        slots, arena = 2 * self.slots.nbytes + 48, 2 * int(self._state[_ARENA_USED]) + (1 << 20)
        larger = Table(self.dtype, slots + arena, arena_share=arena / (slots + arena))
        for symbols, offsets, counts in self.drain():
            larger.add(symbols, offsets[:-1], offsets[1:], counts)
        return larger

    def clear(self) -> None:
        self.slots[:] = 0
        self._state[_USE] = 0


def tables_needed(keys: int, key_bytes: int, memory: int) -> int:
    """How many tables of `memory` bytes hold `keys` distinct keys, of `key_bytes` in all."""
    slots = min(memory * (1 - _ARENA_SHARE) / _SLOT_BYTES, _MOST_SLOTS)
    fullness = max(keys / (slots * _LOAD), key_bytes / (memory * _ARENA_SHARE))
    return max(1, math.ceil(fullness * _UNEVENNESS))


def hashes(data: Array, offsets: Array, seed: int = 0) -> Array:
    """A uint64 hash of each span between `offsets`, the same on every machine."""
    return _hashes(data.view(np.uint8), data.itemsize, offsets, seed)


@helper
def _head(data: Pointer, available: int, at: int, size: int) -> tuple[np.uint64, np.uint64]:
    """The `size` bytes from `at`, which are at most 16, as two zero-padded words."""
    if at + 16 <= available:
        masks = pointer(_MASKS)
        return load64(data, at) & masks[2 * size], load64(data, at + 8) & masks[2 * size + 1]
    low = high = np.uint64(0)
    for step in range(size - 1, -1, -1):
        low, high = (
            low << np.uint64(8) | np.uint64(data[at + step]),
            high << np.uint64(8) | low >> np.uint64(56),
        )
    return low, high


@helper
def _short_hash(low: np.uint64, high: np.uint64, seed: np.uint64) -> np.uint64:
    return mix(low ^ seed, high ^ _ODD[0]) * _ODD[1]


@helper
def _home(digest: np.uint64, slots: int) -> int:
    """Where in `slots.ravel()` the search for a key starts. It goes by the hash's upper half."""
    return 3 * int64((digest >> np.uint64(32)) * np.uint64(slots) >> np.uint64(32))


@helper
def _key(
    data: Pointer, available: int, at: int, size: int, seed: np.uint64
) -> tuple[np.uint64, np.uint64, np.uint64]:
    """A span's two words of key, without a long key's place, and its hash."""
    if size < 16:
        low, high = _head(data, available, at, size)
        high |= np.uint64(size + 1) << np.uint64(56)
        return low, high, _short_hash(low, high, seed)
    digest = seed + np.uint64(size)
    for step in range(at, at + size - 16, 16):
        digest = mix(load64(data, step) ^ _ODD[1], load64(data, step + 8) ^ digest)
    last = at + size - 16
    digest = mix(load64(data, last) ^ _ODD[0], load64(data, last + 8) ^ digest) * _ODD[1]
    return digest & ~_LOW_HALF | np.uint64(size), _LONG, digest


@helper
def _same(left: Pointer, left_at: int, right: Pointer, right_at: int, size: int) -> bool:
    differences = load64(left, left_at + size - 8) ^ load64(right, right_at + size - 8)
    step = 0
    while step < size - 8 and not differences:
        differences = load64(left, left_at + step) ^ load64(right, right_at + step)
        step += 8
    return not differences


@helper
def _copy(source: Pointer, at: int, target: Pointer, to: int, size: int) -> None:
    """Copy 8 or more bytes."""
    step = 0
    while step < size - 8:
        store64(target, to + step, load64(source, at + step))
        step += 8
    store64(target, to + size - 8, load64(source, at + size - 8))


@kernel
def _add(
    slots: Array,
    arena: Array,
    state: Array,
    data: Array,
    width: int,
    starts: Array,
    ends: Array,
    counts: Array,
    places: Array,
) -> int:
    """See `Table.add`."""
    cell, long_keys, text = pointer(slots), pointer(arena), pointer(data)
    start_of, end_of, count_of = pointer(starts), pointer(ends), pointer(counts)
    seed, cells = np.uint64(state[_SEED]), slots.size
    keys, place_of = on_stack(_BATCH_WORDS), pointer(places)
    for first in range(0, len(starts), _BATCH):
        rows = min(_BATCH, len(starts) - first)
        for row in range(rows):
            at = int64(start_of[first + row]) * width
            size = int64(end_of[first + row]) * width - at
            keys[3 * row], keys[3 * row + 1], digest = _key(text, len(data), at, size, seed)
            home = _home(digest, len(slots))
            keys[3 * row + 2] = home
            prefetch(cell, home)
            prefetch(cell, home + 2)
        for row in range(rows):
            low, high, slot = keys[3 * row], keys[3 * row + 1], int64(keys[3 * row + 2])
            while (cell[slot] ^ low) | (cell[slot + 1] ^ high) or high == _LONG:
                at, size = int64(start_of[first + row]) * width, int64(low & _LOW_HALF)
                held = cell[slot + 1]
                if not held:
                    if (
                        state[_KEYS] >= state[_MOST_KEYS]
                        or state[_ARENA_USED] >= state[_MOST_ARENA]
                    ):
                        return first + row
                    state[_KEYS] += 1
                    cell[slot], cell[slot + 1] = low, high
                    if high == _LONG:
                        cell[slot + 1] |= np.uint64(state[_ARENA_USED])
                        _copy(text, at, long_keys, state[_ARENA_USED], size)
                        state[_ARENA_USED] += size
                    break
                alike = cell[slot] == low and high == _LONG and held >= _LONG
                if alike and _same(text, at, long_keys, int64(held & _PLACE), size):
                    break
                slot = slot + 3 if slot + 3 < cells else 0
            if len(places):
                place_of[first + row] = slot + 2
            else:
                cell[slot + 2] += np.uint64(count_of[first + row] if len(counts) else 1)
    return len(starts)


@kernel
def _move(old: Array, new: Array, seed: int) -> None:
    """Move keys to empty slots. Homes keep their order, so it is one sweep over each array."""
    source, cell = pointer(old), pointer(new)
    for at in range(0, old.size, 3):
        low, high = source[at], source[at + 1]
        if high:
            slot = _home(
                low if high >= _LONG else _short_hash(low, high, np.uint64(seed)), len(new)
            )
            while cell[slot + 1]:
                slot = slot + 3 if slot + 3 < new.size else 0
            cell[slot], cell[slot + 1], cell[slot + 2] = low, high, source[at + 2]


@kernel
def _take_out(slots: Array, arena: Array, above: int) -> tuple[Array, Array, Array]:
    """Clear `slots`. Returns the bytes, offsets and counts of the keys counted over `above`."""
    cell, long_keys = pointer(slots), pointer(arena)
    rows = 0
    for slot in range(0, slots.size, 3):  # Move the wanted slots to the front.
        wanted = int64(cell[slot + 2]) > above
        for step in range(3):
            cell[3 * rows + step] = cell[slot + step]
        rows += wanted
    offsets, counts = np.empty(rows + 1, np.uint32), np.empty(rows, np.int64)
    offsets[0] = 0
    for row in range(rows):
        low, high, counts[row] = cell[3 * row], cell[3 * row + 1], cell[3 * row + 2]
        size = int64(low & _LOW_HALF) if high >= _LONG else int64(high >> np.uint64(56)) - 1
        offsets[row + 1] = offsets[row] + size
    data = np.empty(offsets[rows] + 16, np.uint8)
    write = pointer(data)
    for row in range(rows):
        ahead = cell[3 * min(row + 12, rows - 1) + 1]
        prefetch(long_keys, int64(ahead & _PLACE) * (ahead >= _LONG))
        low, high, to = cell[3 * row], cell[3 * row + 1], int64(offsets[row])
        if high >= _LONG:
            _copy(long_keys, int64(high & _PLACE), write, to, int64(low & _LOW_HALF))
        else:
            store64(write, to, low)
            store64(write, to + 8, high)
    for slot in range(slots.size):
        cell[slot] = 0
    return data[: offsets[rows]], offsets, counts


@kernel
def _hashes(data: Array, width: int, offsets: Array, seed: int) -> Array:
    digests = np.empty(len(offsets) - 1, np.uint64)
    text, salt = pointer(data), mix(np.uint64(seed) ^ _ODD[0], _ODD[1])
    for row in range(len(digests)):
        at = int64(offsets[row]) * width
        size = int64(offsets[row + 1]) * width - at
        digests[row] = mix(_key(text, len(data), at, size, salt)[2], _ODD[0])
    return digests
