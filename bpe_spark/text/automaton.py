"""Compile a pattern to two automata that split text without ever backtracking.

The first reads the text backwards. Its state at a character is the set of the pattern's character
nodes from which a match can be completed there. The second reads those states forwards. Knowing
which branches will succeed, it follows the very path that a backtracking engine would end up on.

Patterns that only set a class of characters apart, as `\\p{N}{1,3}` does, need no pass of their own
before another. The class becomes a *fence*: where the text enters or leaves it, the later pattern
sees one document end and the next begin.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import cache
from itertools import pairwise, product
from typing import NamedTuple, TypeVar

import numpy as np
import numpy.typing as npt
import regex

from bpe_spark.kernels.jit import Array
from bpe_spark.text import unicode
from bpe_spark.text.characters import BYTE_CHARACTERS, SPACE_MARKER
from bpe_spark.text.dialect import compile_pattern, is_character, lexemes
from bpe_spark.text.nfa import Graph, Kind, Unsupported
from bpe_spark.text.tables import stored

ROW = 512
"""Entries in a row of either table, and the most states that either may have."""
FIRST_BYTE = 256
"""Added to the symbol of a document's first byte."""
BEGINS = ROW // 2
"""Forward states from this one on are at the first byte of a word."""
BEGINS_GAP = ROW - 32
"""From this one on, that word is text that the pattern doesn't match."""
_ASCII = "".join(map(chr, range(128)))
VIEWS = {"text": _ASCII, "marked": _ASCII.replace(" ", SPACE_MARKER), "bytes": BYTE_CHARACTERS}
"""The character that a pattern sees for each byte. Bytes beyond those listed are UTF-8."""
_INSIDE_CHARACTER = range(0x80, 0xC0)
_FIRST_CLASS = 0xC0
_GAP = -1  # In place of a node: inside text that the pattern does not match.
_MOST_GROUPS_TRIED = 5000

_State = TypeVar("_State", bound=Hashable)
_Table = npt.NDArray[np.uint16]


class Automaton(NamedTuple):
    """Tables of `next state = table[state * ROW + input]`. Both start in state 0.

    The backward one reads a symbol for each byte: the byte itself, except that the lead byte of
    a longer character is replaced by `classes[code point]`, unless `classes` is empty.
    """

    classes: npt.NDArray[np.uint8]
    backward: _Table
    forward: _Table

    @property
    def has_gaps(self) -> bool:
        return bool((self.forward >= BEGINS_GAP).any())


class _Ahead(NamedTuple):
    """A backward state."""

    viable: frozenset[int]
    at_character: bool
    at_document: bool
    side: frozenset[int] = frozenset()
    """Which of the fences, and of the atoms that are looked behind for, the character is in."""


class _Place(NamedTuple):
    """A forward state."""

    node: int
    begins_word: bool
    side: frozenset[int] = frozenset()


def automaton_for(patterns: tuple[str, ...], view: str) -> Automaton | None:
    """One pass in which each pattern splits the words of the one before, if there can be one."""
    tables = _tables(patterns, view)
    return Automaton(*tables) if tables else None


@stored
def _tables(patterns: tuple[str, ...], view: str) -> Sequence[Array]:
    try:
        return _compile(*_joined(patterns), view)
    except Unsupported:
        return ()


def _joined(patterns: Sequence[str]) -> tuple[str, list[str]]:
    """One pattern and its fences that split as `patterns` do."""
    pattern, fences = patterns[-1], list[str]()
    for earlier in reversed(patterns[:-1]):
        fence, *rest = lexemes(earlier)
        repeat = regex.fullmatch(r"\+|\{1,(\d+)\}|", "".join(rest))
        if not repeat or not is_character(fence) or pattern.startswith("(?i)"):
            raise Unsupported("a pattern that is not one repeated class")
        if repeat[0] != "+":
            _check_groups_stay_whole(fence, int(repeat[1] or 1), pattern, fences)
            pattern = f"{earlier}|{pattern}"
        fences.append(fence)
    return pattern, fences


def _check_groups_stay_whole(fence: str, most: int, pattern: str, fences: list[str]) -> None:
    """Try `pattern` and its `fences` on every kind of run of up to `most` characters of `fence`."""
    atoms = [fence, *fences, *Graph(pattern).atoms]
    masks, examples = np.unique(atom_masks(atoms), return_index=True)
    inside = masks & 1 == 1
    sides = set((masks[inside] % (2 << len(fences))).tolist())
    if most > 1 and (len(sides) > 1 or int(inside.sum()) ** most > _MOST_GROUPS_TRIED):
        raise Unsupported("groups of many kinds")
    compiled, kinds = compile_pattern(pattern), list(map(chr, examples[inside].tolist()))
    stand_ins = unicode.stand_ins_for(unicode.needs_of(pattern))
    for size in range(1, most + 1):
        for group in product(kinds, repeat=size):
            match = compiled.search(unicode.shown("".join(group), stand_ins))
            if match and match.span() != (0, size):
                raise Unsupported("a group that a later pattern splits")


def _compile(pattern: str, fences: list[str], view: str) -> Automaton:
    """Raises `Unsupported` for back-references, a long look-behind and the like."""
    graph = Graph(pattern)
    if graph.nullable or not graph.is_exact:
        raise Unsupported("more than the graph can say")
    classes, atoms_of = _character_classes(graph.atoms + fences, VIEWS[view])
    fence_atoms = frozenset(range(len(graph.atoms), len(graph.atoms) + len(fences)))
    behind = {node.other for node in graph.nodes if node.kind in (Kind.AFTER, Kind.NOT_AFTER)}
    characters = [(at, node) for at, node in enumerate(graph.nodes) if node.kind is Kind.CHAR]

    @cache
    def path(at: int, before: frozenset[int], viable: frozenset[int] | None) -> int | None:
        """The first character node, or 0 for the match, that works from node `at`."""
        kind, following, other = graph.nodes[at]
        if kind is Kind.MATCH:
            return 0
        if kind is Kind.CHAR:
            return at if viable and at in viable else None
        if kind is Kind.EITHER:
            first = path(following, before, viable)
            return path(other, before, viable) if first is None else first
        if kind in (Kind.AFTER, Kind.NOT_AFTER):
            holds = other in before
        else:
            holds = viable is None if kind is Kind.END else path(other, before, viable) is not None
        wanted = kind not in (Kind.UNLESS, Kind.NOT_AFTER)
        return path(following, before, viable) if holds == wanted else None

    @cache
    def viable_at(atoms: frozenset[int], after: frozenset[int] | None) -> frozenset[int]:
        before = atoms & behind
        return frozenset(
            at
            for at, node in characters
            if node.other in atoms and path(node.next, before, after) is not None
        )

    def back(state: _Ahead, symbol: tuple[frozenset[int] | None, bool]) -> _Ahead:
        atoms, first = symbol
        if atoms is None and state.at_document:
            return _Ahead(frozenset(), False, True)
        if atoms is None:
            return _Ahead(state.viable, False, False, state.side & fence_atoms)
        side = atoms & (fence_atoms | behind)
        at_end = state.at_document or (side ^ state.side) & fence_atoms
        return _Ahead(viable_at(atoms, None if at_end else state.viable), True, first, side)

    def on(place: _Place, ahead: _Ahead) -> _Place:
        if not ahead.at_character:
            return _Place(place.node, False, place.side)
        at, before = place.node, place.side & behind
        if ahead.at_document or (ahead.side ^ place.side) & fence_atoms:
            at, before = 0, frozenset()
        if at > 0 and (taken := path(at, before, ahead.viable)):
            return _Place(graph.nodes[taken].next, False, ahead.side)
        if taken := path(graph.start, before, ahead.viable):
            return _Place(graph.nodes[taken].next, True, ahead.side)
        return _Place(_GAP, at != _GAP, ahead.side)

    symbols = [(atoms, first) for first in (False, True) for atoms in atoms_of]
    aheads, backward = _explore(_Ahead(frozenset(), True, True), symbols, back)
    places, moves = _explore(_Place(0, False), aheads, on)
    numbers = _numbers(places)
    forward = np.zeros((ROW, ROW), np.uint16)
    forward[numbers, : len(aheads)] = numbers[moves]
    return Automaton(classes, backward.ravel(), forward.ravel())


def _numbers(places: list[_Place]) -> Array:
    """Number the forward states so that each says whether a word begins, and whether a gap."""
    kinds = np.array([place.begins_word * (1 + (place.node == _GAP)) for place in places])
    numbers = np.empty(len(places), np.int64)
    for kind, (first, end) in enumerate(pairwise([0, BEGINS, BEGINS_GAP, ROW])):
        chosen = np.flatnonzero(kinds == kind)
        if first + len(chosen) > end:
            raise Unsupported("too many states")
        numbers[chosen] = first + np.arange(len(chosen))
    return numbers


def _explore(
    start: _State, inputs: Sequence[Hashable], step: Callable[..., _State]
) -> tuple[list[_State], _Table]:
    """Every state that `step` reaches from `start`, and the table of moves between them."""
    states, numbers, rows = [start], {start: 0}, []
    distinct = {value: index for index, value in enumerate(dict.fromkeys(inputs))}
    for state in states:
        row = []
        for value in distinct:
            if (reached := step(state, value)) not in numbers:
                numbers[reached] = len(states)
                states.append(reached)
            row.append(numbers[reached])
        if len(states) > ROW:
            raise Unsupported("too many states")
        rows.append(row)
    table = np.array(rows, np.uint16)[:, [distinct[value] for value in inputs]]
    return states, np.ascontiguousarray(table)


def atom_masks(atoms: Sequence[str]) -> npt.NDArray[np.uint64]:
    """For each code point, a bit for each of the `atoms` that matches it."""
    if len(atoms) > 64:
        raise Unsupported("too many atoms")
    by_needs: dict[unicode.PatternNeeds, dict[int, str]] = {}
    for bit, atom in enumerate(atoms):
        by_needs.setdefault(unicode.needs_of(atom), {})[bit] = atom
    masks = np.zeros(unicode.CODE_POINTS, np.uint64)
    for needs, group in by_needs.items():
        masks |= _masks(group, unicode.stand_ins_for(needs))
    return masks


def _masks(atoms: dict[int, str], stand_ins: Array) -> Array:
    points = np.flatnonzero(stand_ins == np.arange(unicode.CODE_POINTS)).astype(np.uint32)
    text = unicode.text_of(points)
    flips = np.zeros(len(points) + 1, np.uint64)
    for bit, atom in atoms.items():
        edges = [edge for run in compile_pattern(atom + "+").finditer(text) for edge in run.span()]
        flips[edges] ^= np.uint64(1 << bit)
    masks = np.zeros(unicode.CODE_POINTS, np.uint64)
    masks[points] = np.bitwise_xor.accumulate(flips[:-1])
    return masks[stand_ins]


def _character_classes(
    atoms: list[str], view: str
) -> tuple[npt.NDArray[np.uint8], list[frozenset[int] | None]]:
    """Group characters that every atom treats alike: their symbols, and each symbol's atoms."""

    def atoms_in(mask: int) -> frozenset[int] | None:
        return frozenset(bit for bit in range(len(atoms)) if mask >> bit & 1)

    masks = atom_masks(atoms)
    atoms_of = list(map(atoms_in, masks[unicode.code_points(view)].tolist()))
    if len(view) == 256:
        return np.empty(0, np.uint8), atoms_of
    starts = np.append(0, np.flatnonzero(masks[1:] != masks[:-1]) + 1)
    wide = np.unique(np.append(masks[128], masks[starts[starts > 128]]))
    if len(wide) > 256 - _FIRST_CLASS:
        raise Unsupported("too many classes")
    symbols = (_FIRST_CLASS + wide.searchsorted(masks[starts])).astype(np.uint8)
    atoms_of += [None] * len(_INSIDE_CHARACTER) + list(map(atoms_in, wide.tolist()))
    atoms_of += [frozenset()] * (256 - len(atoms_of))
    return np.repeat(symbols, np.diff(starts, append=len(masks))), atoms_of
