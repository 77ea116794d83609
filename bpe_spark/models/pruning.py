"""Keep the tokens of a tokenizer that the corpus needs most."""

from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from bpe_spark.bpe.leaves import NO_PART, least_needed
from bpe_spark.engine.cluster import Task
from bpe_spark.errors import BpeSparkError
from bpe_spark.kernels.jit import Array, kernel
from bpe_spark.kernels.words import Words
from bpe_spark.models.model import Model
from bpe_spark.models.parent import Parent
from bpe_spark.models.run import Run
from bpe_spark.settings.text import TextOptions
from bpe_spark.settings.training import TrainOptions
from bpe_spark.storage.files import Storage
from bpe_spark.storage.records import Json
from bpe_spark.storage.shards import Shard
from bpe_spark.text.characters import BYTE_TOKENS, SPACE_MARKER
from bpe_spark.tokenizer.encoding.segmenter import Segmenter
from bpe_spark.tokenizer.sentencepiece_style import scored_user_pieces
from bpe_spark.tokenizer.tokenizer_json import continuing_prefix
from bpe_spark.tokenizer.vocabulary import (
    names_by_id,
    needed_ids,
    parts_of,
    restricted,
    unmarked_names,
    unreachable_ids,
)


class Pruning(Model):
    verb = "pruned to"
    parent: Parent

    def __init__(self, text: TextOptions, options: TrainOptions, storage: Storage) -> None:
        assert options.like, "a request to prune gives its tokenizer as `like`"
        parent = Parent(options.like, "pruned", storage)
        super().__init__(text, options, parent)
        self.blank, self.split = parent.spec, parent.split
        self._names = names_by_id(self.blank)
        if not self.split.splits_text and parent.model != "wordpiece" and not parent.has_marks:
            self.split = replace(self.split, patterns=(_harmless_split(parent, self._names),))
        # Unigram may list a piece twice, and BPE and WordPiece may leave an id out.
        self._ids = {*parent.ids.values(), *(id_ for id_, name in enumerate(self._names) if name)}
        user_ids = {parent.ids[piece] for piece in scored_user_pieces(self.blank)}
        self._staying = needed_ids(self.blank) | user_ids | self._alphabet_ids()
        self.check_room(
            len(self._staying), "its added tokens and the alphabet that spells any text"
        )
        if self.sizes[-1] >= len(self._ids):
            raise BpeSparkError(
                f"--vocab-size {self.sizes[-1]:,} leaves nothing to prune: {parent.name} has "
                f"{len(self._ids):,} tokens. To add some, use `train` with a base."
            )

    @property
    def identity(self) -> Json:
        return {"pruned": self.parent.fingerprint}

    def _alphabet_ids(self) -> set[int]:
        """The tokens without which some text could no longer be spelled."""
        ids, model = self.parent.ids, self.blank["model"]
        bytes_ = [ids.get(name) for name in BYTE_TOKENS] if model.get("byte_fallback") else []
        staying = {id_ for id_ in bytes_ if id_ is not None}
        if self.parent.has_marks:  # A character would fall back on the bytes of its marks too.
            bytes_ = []
        prefix = continuing_prefix(self.blank)

        def has_bytes(character: str) -> bool:
            """As bytes, "▁" would not decode to a space."""
            known = bytes_ and None not in map(bytes_.__getitem__, character.encode())
            return bool(known) and character != SPACE_MARKER

        texts = unmarked_names(self.blank)
        staying |= {id_ for id_, text in enumerate(texts) if len(text) == 1 and not has_bytes(text)}
        if self.parent.is_bpe:
            return staying
        # A longer piece stays if it has a character where no piece of that one alone could stand.
        characters = {each for each in set("".join(texts)) if not has_bytes(each)}
        never_first = {each for each in characters if each not in ids}
        never_later = {each for each in characters if prefix + each not in ids}
        for id_, (name, text) in enumerate(zip(self._names, texts, strict=True)):
            first, later = (text[:1], text[1:]) if name == text else ("", text)
            if first in never_first or not never_later.isdisjoint(later):
                staying.add(id_)
        return staying

    def learn(self, run: Run) -> list[Json]:
        counts = self._uses(run)
        removable = np.zeros(self.parent.size, bool)
        removable[list(self._ids - self._staying)] = True
        parts = np.full((self.parent.size, 2), NO_PART)
        if self.parent.is_bpe:
            parts[: len(self._names)] = parts_of(self.blank)
            if not self.blank["model"].get("ignore_merges"):  # These go first of all.
                counts[unreachable_ids(self.blank, parts[: len(self._names)])] = -1
            parts[~removable] = NO_PART  # An added token is found in text, and needs no merge.
        going = list(islice(least_needed(parts, counts, removable), len(self._ids) - self.sizes[0]))
        return [
            restricted(self.blank, self._ids.difference(going[: len(self._ids) - size]))
            for size in self.sizes
        ]

    def _uses(self, run: Run) -> Array:
        """How often the corpus has each id."""
        cluster, totals = run.cluster, np.zeros(self.parent.size, np.int64)
        task = cluster.local_task()
        if stage := run.checkpoints.get("uses"):
            for found in task.read(stage.shards):
                totals[found.symbols] = found.counts
            return totals
        table = run.words(self.split)
        job = partial(_count_uses, self.parent.segmenter(run.segmenter_memory), len(totals))
        parts = cluster.map_shards("counting tokens", job, table.shards)
        shards = [shard for part in parts for shard in part]
        for found in task.read(shards):
            totals[found.symbols] += found.counts
        run.checkpoints.commit("uses", task.write([Words.of_totals(totals)]), {})
        cluster.workspace.delete(shard.location for shard in shards)
        return totals


def _harmless_split(parent: Parent, names: list[str]) -> str:
    """A pattern that cuts before a space wherever no token could span the cut."""
    space = SPACE_MARKER if parent.split.space_marker else " "
    before_space = {
        part[-1] for name in names if space in name[1:] for part in name.split(space)[:-1] if part
    }
    if not before_space:
        return " +[^ ]*|[^ ]+"
    held = "".join(f"\\x{ord(c):02x}" if c.isascii() else c for c in sorted(before_space))
    # After a character that is not held, only a space ends the word.
    run = f"[^ {held}]+(?:[{held}][ {held}]*)?"
    return f"[ {held}]+(?:{run})*|(?:{run})+"


def _count_uses(segmenter: Segmenter, size: int, task: Task, shards: list[Shard]) -> list[Shard]:
    """Tasks store their sums, since the driver has no room for all at once."""
    totals = np.zeros(size, np.int64)
    for words in task.read(shards):
        _add_uses(*segmenter.apply(words), totals)
    return task.write([Words.of_totals(totals)])


@kernel
def _add_uses(ids: Array, offsets: Array, counts: Array, totals: Array) -> None:
    for word in range(len(counts)):
        for at in range(offsets[word], offsets[word + 1]):
            totals[ids[at]] += counts[word]
