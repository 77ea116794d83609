"""Tell whether a pattern takes exponential time in the engines that will run the saved tokenizer.

That happens when a loop can take one text in two ways, and what follows it can fail: a backtracker
then tries every mixture of the ways.
"""

from collections import Counter
from functools import cache
from itertools import product

import numpy as np

from bpe_spark.text.automaton import atom_masks
from bpe_spark.text.nfa import Graph, Kind, Node

_MOST_PATHS = 10_000


def is_exponential(graph: Graph) -> bool:
    """False may also mean that the graph cannot show it. The scanner has a time limit for those."""
    nodes = graph.nodes
    steps = {at: _steps(nodes, n.next) for at, n in enumerate(nodes) if n.kind is Kind.CHAR}
    # Where the match may end whatever follows, nothing is ever tried again.
    risky = {at for at in steps if not _may_end(nodes, nodes[at].next)}
    follow = {at: {to: n for to, n in steps[at].items() if to in risky} for at in risky}

    @cache
    def masks() -> list[int]:
        return np.unique(atom_masks(graph.atoms)).tolist() if len(graph.atoms) <= 64 else []

    @cache
    def overlap(first: int, second: int) -> bool:
        return first == second or any(mask >> first & mask >> second & 1 for mask in masks())

    for home in (at for at in risky if _loops(follow, at)):
        # Two walkers read the same text. Can both come home, having parted on the way?
        seen, waiting = set(), [(home, home, False)]
        while waiting:
            left, right, parted = waiting.pop()
            for (a, ways), b in product(follow[left].items(), follow[right]):
                state = (a, b, parted or a != b or ways > 1)
                if state not in seen and overlap(nodes[a].other, nodes[b].other):
                    seen.add(state)
                    waiting.append(state)
        if (home, home, True) in seen:
            return True
    return False


def _steps(nodes: list[Node], start: int) -> Counter[int]:
    """In how many ways each character node is reached from `start` without taking a character."""
    ways, waiting = Counter[int](), [(start, frozenset[tuple[int, int]]())]
    for _ in range(_MOST_PATHS):
        if not waiting:
            break
        at, taken = waiting.pop()
        kind, following, other = nodes[at]
        if kind is Kind.CHAR:
            ways[at] += 1
        elif kind is not Kind.MATCH and not _may_leave_one_way(nodes, at):
            targets = (following, other) if kind is Kind.EITHER else (following,)
            waiting += [(to, taken | {(at, to)}) for to in targets if (at, to) not in taken]
    return ways


def _may_leave_one_way(nodes: list[Node], at: int) -> bool:
    """A test against one character is how a possessive repeat or a word boundary does that."""
    kind, _, other = nodes[at]
    if kind is Kind.UNLESS:
        return nodes[other].kind is Kind.CHAR and nodes[other].next == 0
    return kind in (Kind.NOT_AFTER, Kind.END, Kind.OPAQUE)


def _may_end(nodes: list[Node], start: int) -> bool:
    reached = [start]
    for at in reached:
        if nodes[at].kind is Kind.EITHER:
            reached += [to for to in nodes[at][1:] if to not in reached]
    return 0 in reached


def _loops(follow: dict[int, dict[int, int]], home: int) -> bool:
    reached = list(follow[home])
    for at in reached:
        reached += [to for to in follow[at] if to not in reached]
    return home in reached
