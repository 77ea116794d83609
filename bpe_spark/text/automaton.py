"""Compile a pattern to two automata that split text without ever backtracking.

The first reads the text backwards. Its state at a character is the set of the pattern's character
nodes from which a match can be completed there. The second reads those states forwards. Knowing
which branches will succeed, it follows the very path that a backtracking engine would end up on.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import NamedTuple, TypeVar

import numpy as np
import numpy.typing as npt

from bpe_spark.text import unicode
from bpe_spark.text.nfa import Graph, Kind, Unsupported
from bpe_spark.text.pattern import compile_pattern

ROW = 512
"""Entries in a row of either table, and the most states that either may have."""
FIRST_BYTE = 256
"""Added to the symbol of a document's first byte."""
BEGINS = ROW // 2
"""Forward states from this one on are at the first byte of a word."""
_INSIDE_CHARACTER = range(0x80, 0xC0)
_FIRST_CLASS = 0xC0
_GAP = -1  # In place of a node: inside text that the pattern does not match.

_State = TypeVar("_State", bound=Hashable)
_Table = npt.NDArray[np.uint16]


class Automaton(NamedTuple):
    """Tables of `next state = table[state * ROW + input]`. Both start in state 0.

    The backward one reads a symbol for each byte: the byte itself, except that the lead byte of
    a longer character is replaced by `classes[code point]`.
    """

    classes: npt.NDArray[np.uint8]
    backward: _Table
    forward: _Table


class _Ahead(NamedTuple):
    """A backward state."""

    viable: frozenset[int]
    at_character: bool
    at_document: bool


def compile_automaton(pattern: str) -> Automaton:
    """Raises `Unsupported` for look-behind, back-references and the like."""
    graph = Graph(pattern)
    classes, atoms_of = _character_classes(pattern, graph.atoms)
    characters = [(at, node) for at, node in enumerate(graph.nodes) if node.kind is Kind.CHAR]

    @cache
    def path(at: int, viable: frozenset[int] | None) -> int | None:
        """The first character node, or 0 for the match, that works from node `at`."""
        kind, following, other = graph.nodes[at]
        if kind is Kind.MATCH:
            return 0
        if kind is Kind.CHAR:
            return at if viable and at in viable else None
        if kind is Kind.EITHER:
            first = path(following, viable)
            return path(other, viable) if first is None else first
        holds = viable is None if kind is Kind.END else path(other, viable) is not None
        return path(following, viable) if holds != (kind is Kind.UNLESS) else None

    @cache
    def viable_at(atoms: frozenset[int], after: frozenset[int] | None) -> frozenset[int]:
        return frozenset(
            at
            for at, node in characters
            if node.other in atoms and path(node.next, after) is not None
        )

    def back(state: _Ahead, symbol: tuple[frozenset[int] | None, bool]) -> _Ahead:
        atoms, first = symbol
        at_end = state.at_document
        if atoms is None:
            return _Ahead(frozenset() if at_end else state.viable, False, at_end)
        return _Ahead(viable_at(atoms, None if at_end else state.viable), True, first)

    def on(state: tuple[int, bool], ahead: _Ahead) -> tuple[int, bool]:
        """A forward state is the next node, and whether this byte began a word."""
        at = 0 if ahead.at_document and ahead.at_character else state[0]
        if not ahead.at_character:
            return at, False
        if at > 0 and (taken := path(at, ahead.viable)):
            return graph.nodes[taken].next, False
        if taken := path(graph.start, ahead.viable):
            return graph.nodes[taken].next, True
        return _GAP, at != _GAP

    symbols = [(atoms, first) for first in (False, True) for atoms in atoms_of]
    aheads, backward = _explore(_Ahead(frozenset(), True, True), symbols, back, ROW)
    places, moves = _explore((0, False), aheads, on, BEGINS)
    numbers = np.array([number + BEGINS * begins for number, (_, begins) in enumerate(places)])
    forward = np.zeros((ROW, ROW), np.uint16)
    forward[numbers, : len(aheads)] = numbers[moves]
    return Automaton(classes, backward.ravel(), forward.ravel())


def _explore(
    start: _State, inputs: Sequence[Hashable], step: Callable[..., _State], most: int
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
        if len(states) > most:
            raise Unsupported("too many states")
        rows.append(row)
    table = np.array(rows, np.uint16)[:, [distinct[value] for value in inputs]]
    return states, np.ascontiguousarray(table)


def _character_classes(
    pattern: str, atoms: list[str]
) -> tuple[npt.NDArray[np.uint8], list[frozenset[int] | None]]:
    """Group characters that every atom treats alike: their symbols, and each symbol's atoms."""
    if len(atoms) > 64:
        raise Unsupported("too many atoms")
    stand_ins = unicode.stand_ins_for(pattern)
    points = np.flatnonzero(stand_ins == np.arange(unicode.CODE_POINTS)).astype(np.uint32)
    text = unicode.text_of(points)
    flips = np.zeros(len(points) + 1, np.uint64)
    for bit, atom in enumerate(atoms):
        edges = [edge for run in compile_pattern(atom + "+").finditer(text) for edge in run.span()]
        flips[edges] ^= np.uint64(1 << bit)
    members = np.bitwise_xor.accumulate(flips[:-1])
    wide = np.unique(members[128:])
    if len(wide) > 256 - _FIRST_CLASS:
        raise Unsupported("too many classes")
    classes = np.zeros(unicode.CODE_POINTS, np.uint8)
    classes[points[128:]] = _FIRST_CLASS + np.searchsorted(wide, members[128:])
    masks = [*members[:128].tolist(), *[0] * len(_INSIDE_CHARACTER), *wide.tolist()]
    masks += [0] * (256 - len(masks))
    return classes[stand_ins], [
        None
        if symbol in _INSIDE_CHARACTER
        else frozenset(bit for bit in range(len(atoms)) if mask >> bit & 1)
        for symbol, mask in enumerate(masks)
    ]
