"""Parse a portable pattern into a graph whose branches are ordered as a backtracker tries them."""

from collections.abc import Callable
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

import regex

from bpe_spark.text.dialect import is_quantifier, lexemes

_MAX_NODES = 600


class Unsupported(Exception):
    """The pattern needs more than the scanner has, so `regex` must run it."""


class Kind(Enum):
    MATCH = auto()
    CHAR = auto()  # Take one character of atom `other`.
    EITHER = auto()  # Try `next`, and then node `other`.
    IF = auto()  # Go on only if the graph matches from node `other`.
    UNLESS = auto()
    END = auto()  # Go on only at the end of the document.


class Node(NamedTuple):
    kind: Kind
    next: int = 0
    other: int = 0


class _Part(NamedTuple):
    build: Callable[[int], int]
    """Adds the part's nodes before a given node, and returns its first."""
    nullable: bool = False
    single: bool = False
    """Whether it is exactly one character."""


class Graph:
    """`nodes[start]` begins the pattern and node 0 ends it. An atom is a one-character regex."""

    def __init__(self, pattern: str) -> None:
        self.nodes = [Node(Kind.MATCH)]
        self.atoms: list[str] = []
        ignore_case = pattern.startswith("(?i)")
        self._rest = [")", *reversed(lexemes(pattern.removeprefix("(?i)")))]
        whole = self._group(ignore_case)
        if whole.nullable:
            raise Unsupported("an empty match")
        self.start = whole.build(0)

    def _add(self, kind: Kind, following: int, other: int = 0) -> int:
        if len(self.nodes) > _MAX_NODES:
            raise Unsupported("too many nodes")
        self.nodes.append(Node(kind, following, other))
        return len(self.nodes) - 1

    def _group(self, ignore_case: bool, atomic: bool = False) -> _Part:
        """Read alternatives up to the closing bracket."""
        if atomic:
            item = self._item(self._rest.pop(), ignore_case)
            quantifier = self._rest.pop()
            if not is_quantifier(quantifier) or self._rest.pop() != ")":
                raise Unsupported("an atomic group")
            return self._repeat(item, quantifier + "+")
        branches: list[list[_Part]] = [[]]
        while (lexeme := self._rest.pop()) != ")":
            if lexeme == "|":
                branches.append([])
            elif is_quantifier(lexeme) and branches[-1]:
                branches[-1][-1] = self._repeat(branches[-1][-1], lexeme)
            else:
                branches[-1].append(self._item(lexeme, ignore_case))

        def build(following: int) -> int:
            first = None
            for branch in reversed(branches):
                node = following
                for part in reversed(branch):
                    node = part.build(node)
                first = node if first is None else self._add(Kind.EITHER, node, first)
            return first or 0

        return _Part(build, any(all(part.nullable for part in branch) for branch in branches))

    def _item(self, lexeme: str, ignore_case: bool) -> _Part:
        if lexeme in ("(", "(?:", "(?i:", "(?>"):
            return self._group(ignore_case or lexeme == "(?i:", atomic=lexeme == "(?>")
        if lexeme in ("(?=", "(?!"):
            kind, ahead = Kind.IF if lexeme == "(?=" else Kind.UNLESS, self._group(ignore_case)
            return _Part(lambda node: self._add(kind, node, ahead.build(0)), nullable=True)
        if lexeme == r"\z":
            return _Part(partial(self._add, Kind.END), nullable=True)
        if not regex.match(r"\\[dDsSpPxuNnrtfv\W]|[^\\(^$*+?]", lexeme):
            raise Unsupported(lexeme)
        atom = f"(?i:{lexeme})" if ignore_case else f"(?:{lexeme})"
        if atom not in self.atoms:
            self.atoms.append(atom)
        return _Part(partial(self._add, Kind.CHAR, other=self.atoms.index(atom)), single=True)

    def _repeat(self, part: _Part, quantifier: str) -> _Part:
        spelled = {"*": "{0,}", "+": "{1,}", "?": "{0,1}"}.get(quantifier[0], quantifier[0])
        match = regex.fullmatch(r"\{(\d+)(,?)(\d*)\}([+?]?)", spelled + quantifier[1:])
        if not match or part.nullable or (match[4] == "+" and not part.single):
            raise Unsupported(quantifier)
        least, mode = int(match[1]), match[4]
        most = int(match[3]) if match[3] else None if match[2] else least

        def build(following: int) -> int:
            # A possessive repeat may stop early only where no further character would match.
            stop = self._add(Kind.UNLESS, following, part.build(0)) if mode == "+" else following

            def choice(more: int) -> Node:
                return Node(Kind.EITHER, *((stop, more) if mode == "?" else (more, stop)))

            node = following
            if most is None:
                node = self._add(Kind.EITHER, 0)
                self.nodes[node] = choice(part.build(node))
            for _ in range((most or least) - least):
                node = self._add(*choice(part.build(node)))
            for _ in range(least):
                node = part.build(node)
            return node

        return _Part(build, nullable=least == 0)
