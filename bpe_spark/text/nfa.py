"""Parse a portable pattern into a graph whose branches are ordered as a backtracker tries them."""

from collections.abc import Callable
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

import regex

from bpe_spark.text.dialect import is_character, is_quantifier, lexemes

_MAX_NODES = 600
_LOOKS = ("(?=", "(?!", "(?<=", "(?<!")
_PLAIN_GROUP = regex.compile(r"\(|\(\?(?:-?i)?:|\(\?P?<\w+>")
_ZERO_WIDTH = regex.compile(r"\\[bBGKZ]|[$^]|\(\?.*\)")


class Unsupported(Exception):
    """The pattern needs more than the scanner has, so `regex` must run it."""


class Kind(Enum):
    MATCH = auto()
    CHAR = auto()  # Take one character of atom `other`.
    EITHER = auto()  # Try `next`, and then node `other`.
    IF = auto()  # Go on only if the graph matches from node `other`.
    UNLESS = auto()
    AFTER = auto()  # Go on only if the character before is of atom `other`.
    NOT_AFTER = auto()
    END = auto()  # Go on only at the end of the document.
    OPAQUE = auto()  # Something that the graph cannot express, such as a back-reference.


class Node(NamedTuple):
    kind: Kind
    next: int = 0
    other: int = 0


class _Part(NamedTuple):
    build: Callable[[int], int]
    """Adds the part's nodes before a given node, and returns its first."""
    nullable: bool = False
    atom: int | None = None
    """If it is exactly one character."""


class Graph:
    """`nodes[start]` begins the pattern and node 0 ends it. An atom is a one-character regex."""

    def __init__(self, pattern: str) -> None:
        self.nodes = [Node(Kind.MATCH)]
        self.atoms: list[str] = []
        self.is_exact = True
        """Whether the nodes say all that the pattern does."""
        ignore_case = pattern.startswith("(?i)")
        self._rest = [")", *reversed(lexemes(pattern.removeprefix("(?i)")))]
        whole = self._group(ignore_case)
        self.nullable = whole.nullable
        """Whether a match can be empty, if only beside certain text."""
        try:
            self.start = whole.build(0)
        except Unsupported:
            del self.nodes[1:]
            self.start = self._opaque(False).build(0)

    def _add(self, kind: Kind, following: int, other: int = 0) -> int:
        if len(self.nodes) > _MAX_NODES:
            raise Unsupported("too many nodes")
        self.nodes.append(Node(kind, following, other))
        return len(self.nodes) - 1

    def _opaque(self, nullable: bool) -> _Part:
        self.is_exact = False
        return _Part(partial(self._add, Kind.OPAQUE), nullable)

    def _atom(self, atom: str) -> int:
        if atom not in self.atoms:
            self.atoms.append(atom)
        return self.atoms.index(atom)

    def _group(self, ignore_case: bool) -> _Part:
        """Read alternatives up to the closing bracket."""
        branches: list[list[_Part]] = [[]]
        while self._rest and (lexeme := self._rest.pop()) != ")":
            if lexeme == "|":
                branches.append([])
            elif is_quantifier(lexeme) and branches[-1]:
                branches[-1][-1] = self._repeat(branches[-1][-1], lexeme)
            else:
                branches[-1].append(self._item(lexeme, ignore_case))
        if len(branches) == len(branches[0]) == 1:
            return branches[0][0]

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
        if is_character(lexeme):
            atom = self._atom(f"(?i:{lexeme})" if ignore_case else f"(?:{lexeme})")
            return _Part(partial(self._add, Kind.CHAR, other=atom), atom=atom)
        if _PLAIN_GROUP.fullmatch(lexeme):
            return self._group({"(?i:": True, "(?-i:": False}.get(lexeme, ignore_case))
        if lexeme in _LOOKS:
            return self._look(lexeme, self._group(ignore_case))
        if lexeme == r"\z":
            return _Part(partial(self._add, Kind.END), nullable=True)
        if lexeme == r"\A":
            return _Part(partial(self._add, Kind.NOT_AFTER, other=self._atom(r"[\s\S]")), True)
        if lexeme == "(?>" and self._rest[-3:-2] == [")"] and is_quantifier(self._rest[-2]):
            item, quantifier, _ = (self._rest.pop() for _ in range(3))
            return self._repeat(self._item(item, ignore_case), quantifier + "+")
        if lexeme[0] == "(" and lexeme[-1] != ")":
            return self._opaque(self._group(ignore_case).nullable)
        return self._opaque(bool(_ZERO_WIDTH.fullmatch(lexeme)))

    def _look(self, opener: str, inner: _Part) -> _Part:
        if "<" not in opener:
            kind = Kind.IF if opener == "(?=" else Kind.UNLESS
            return _Part(lambda node: self._add(kind, node, inner.build(0)), nullable=True)
        if inner.atom is None:
            return self._opaque(nullable=True)
        kind = Kind.AFTER if opener == "(?<=" else Kind.NOT_AFTER
        return _Part(partial(self._add, kind, other=inner.atom), nullable=True)

    def _repeat(self, part: _Part, quantifier: str) -> _Part:
        spelled = {"*": "{0,}", "+": "{1,}", "?": "{0,1}"}.get(quantifier[0], quantifier[0])
        match = regex.fullmatch(r"\{(\d+)(,?)(\d*)\}([+?]?)", spelled + quantifier[1:])
        nullable = part.nullable or (spelled + quantifier[1:]).startswith(("{0,", "{0}", "{,"))
        if not match or (match[4] == "+" and part.atom is None):
            return self._opaque(nullable)
        least, mode = int(match[1]), match[4]
        most = int(match[3]) if match[3] else None if match[2] else least
        # Engines differ on when they leave a loop whose body has matched nothing.
        self.is_exact &= not part.nullable or most == 1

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

        return _Part(build, nullable)
