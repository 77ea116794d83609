"""A tokenizer in other tools' formats. One that cannot express it is refused, with the reason."""

import base64
import json
from collections.abc import Callable
from functools import cached_property

import numpy as np

from bpe_spark.storage.records import Json
from bpe_spark.text.pattern import PRESETS
from bpe_spark.tokenizer.byte_level import ByteLevelBpe, NotByteLevel, name_of
from bpe_spark.tokenizer.libraries import tiktoken_agrees, tiktoken_pattern
from bpe_spark.tokenizer.tokenizer_json import merge_pairs

FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "tokenizer.tiktoken",
    "vocab.json",
    "merges.txt",
    "vocab.txt",
)
"""Every file that `Exports.files` may give."""


class Inexpressible(Exception):
    """The message completes "because …"."""


class Exports:
    """`reachable` promises that merging each token's own bytes gives it, which saves the check."""

    def __init__(self, spec: Json, config: Json, reachable: bool = False) -> None:
        self._spec, self._config, self._reachable = spec, config, reachable

    def files(self) -> tuple[dict[str, str], dict[str, str]]:
        """The text of each file that can be written, and the reason for each that cannot."""
        writers: dict[str, Callable[[], str]] = {
            "tokenizer.json": lambda: json.dumps(self._spec, ensure_ascii=False) + "\n",
            "tokenizer_config.json": lambda: json.dumps(self._config, indent=2) + "\n",
            "tokenizer.tiktoken": self._tiktoken_file,
            "vocab.json": self._vocab_json,
            "merges.txt": self._merges_txt,
        }
        if self._spec["model"].get("type") == "WordPiece":
            writers["vocab.txt"] = self._vocab_txt
        files, left_out = {}, {}
        for name, write in writers.items():
            try:
                files[name] = write()
            except Inexpressible as reason:
                left_out[name] = str(reason)
        return files, left_out

    @cached_property
    def _plain(self) -> ByteLevelBpe:
        """The tokenizer, if it is a pattern and merges and nothing else."""
        try:
            model = ByteLevelBpe.parse(self._spec)
        except NotByteLevel as reason:
            raise Inexpressible(reason) from None
        if model.split.normalize or model.split.lowercase:
            raise Inexpressible("the format has no normaliser")
        if model.split.add_prefix_space:
            raise Inexpressible("the format has no prefix space")
        if len(model.split.patterns) > 1:
            raise Inexpressible("the format has only one split pattern")
        if not set(name_of(bytes(range(256)))) <= model.vocab.keys():
            raise Inexpressible("the vocabulary lacks some bytes")
        return model

    def tiktoken(self) -> tuple[str, dict[bytes, int], dict[str, int]]:
        """The pattern, the ranks and the special tokens."""
        model = self._plain
        if not tiktoken_agrees(model.split.patterns[0]):
            raise Inexpressible("tiktoken cannot run the pattern as we do")
        if (np.diff(model.merges[:, 2]) < 0).any() or (not self._reachable and model.unreachable()):
            raise Inexpressible("the merges do not follow from the order of the ids")
        specials = dict(zip(model.split.special_tokens, model.special_ids, strict=True))
        return model.split.patterns[0], model.spellings(), specials

    def _tiktoken_file(self) -> str:
        ranks = self.tiktoken()[1]
        tokens = sorted(ranks, key=ranks.__getitem__)
        return "".join(f"{base64.b64encode(token).decode()} {ranks[token]}\n" for token in tokens)

    def _gpt2_style(self) -> ByteLevelBpe:
        if self._plain.split.patterns != (PRESETS["gpt2"],):
            raise Inexpressible("the format implies the gpt2 pattern")
        if self._plain.ignore_merges:
            raise Inexpressible("the format has no ignore_merges")
        return self._plain

    def _vocab_json(self) -> str:
        return json.dumps(self._gpt2_style().vocab, ensure_ascii=False) + "\n"

    def _merges_txt(self) -> str:
        self._gpt2_style()
        return "#version: 0.2\n" + "".join(f"{a} {b}\n" for a, b in merge_pairs(self._spec))

    def _vocab_txt(self) -> str:
        """A token's line is its id. Readers take the casing from `tokenizer_config.json`."""
        spec, vocab = self._spec, self._spec["model"]["vocab"]
        steps = [(spec.get(step) or {}).get("type") for step in ("normalizer", "pre_tokenizer")]
        prefix = spec["model"]["continuing_subword_prefix"]
        if (*steps, prefix) != ("BertNormalizer", "BertPreTokenizer", "##"):
            raise Inexpressible("the format implies BERT's own normaliser and split")
        if sorted(vocab.values()) != list(range(len(vocab))):
            raise Inexpressible("the format has no gaps between ids")
        if any(token.splitlines() != [token.rstrip()] for token in vocab):
            raise Inexpressible("a special token holds a line break or ends in white space")
        return "".join(token + "\n" for token in sorted(vocab, key=vocab.get))

    def minbpe(self) -> str:
        """minbpe numbers the bytes by value, then the merges, then the special tokens."""
        model = self._plain
        names = name_of(bytes(range(256)))
        ids = {model.vocab[name]: byte for byte, name in enumerate(names)}
        merges = []
        for left, right, merged in model.merges.tolist():
            if left not in ids or right not in ids or merged in ids:
                raise Inexpressible("minbpe needs one merge for each token, in order")
            ids[merged] = len(ids)
            merges.append(f"{ids[left]} {ids[right]}")
        if model.ignore_merges and model.unreachable():
            raise Inexpressible("the format has no ignore_merges")
        specials = model.split.special_tokens
        if any(len(token.split()) != 1 or token != token.strip() for token in specials):
            raise Inexpressible("a special token holds white space")
        # minbpe finds words with `findall`, reads the pattern as one line, and strips it.
        pattern = (
            tiktoken_pattern(model.split.patterns[0]).replace("\n", r"\n").replace("\r", r"\r")
        )
        listed = [f"{token} {id_}" for id_, token in enumerate(specials, len(ids))]
        return "\n".join(["minbpe v1", pattern, str(len(listed)), *listed, *merges, ""])
