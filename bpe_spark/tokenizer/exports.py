"""A tokenizer in other tools' formats. One that cannot express it is refused, with the reason."""

import json
from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
import numpy as np

from bpe_spark.garbage import collector_paused
from bpe_spark.kernels.jit import Array
from bpe_spark.storage.records import Json
from bpe_spark.text.characters import BYTE_CHARACTERS
from bpe_spark.text.pattern import PRESETS
from bpe_spark.text.splitter import SplitSettings
from bpe_spark.tokenizer.byte_level import spelling_of
from bpe_spark.tokenizer.chat_template import OLDER_TEMPLATE_FILE, TEMPLATE_FILE
from bpe_spark.tokenizer.config import roles_file
from bpe_spark.tokenizer.encoding.tables import UnsupportedModel, merge_ids
from bpe_spark.tokenizer.folder import (
    ADDED,
    BASE_IDS,
    CONFIG,
    FILES,
    ROLES,
    SPEC,
    Folder,
    is_chat_template,
)
from bpe_spark.tokenizer.libraries import tiktoken_agrees, tiktoken_pattern
from bpe_spark.tokenizer.pipeline import UnsupportedPipeline, read_pipeline
from bpe_spark.tokenizer.ranks_file import RANKS_FILE, ranks_file
from bpe_spark.tokenizer.sentencepiece_model import MODEL_FILE, fault_for_sentencepiece, model_file
from bpe_spark.tokenizer.tokenizer_json import (
    continuing_prefix,
    is_byte_level,
    merge_pairs,
    model_type,
    steps,
    token_ids,
)
from bpe_spark.tokenizer.vocabulary import parts_of, unreachable_ids


class Inexpressible(Exception):
    """The message completes "because …"."""


class Provenance(NamedTuple):
    """Where a tokenizer came from, as far as its files depend on that."""

    folder: Folder | None = None
    """The one that it was loaded from, or else that of the tokenizer that it was made from."""
    loaded: bool = False
    base_ids: list[list[int]] | None = None
    """For each of its ids, those that spell that token in the tokenizer that it was made from."""
    reachable: bool = False
    """Promises that merging each token's own bytes gives it, which saves the check."""
    chat_template: bytes | None = None
    """One that takes the place of the `folder`'s."""


def file_names(base: Folder | None) -> list[str]:
    """The files that a tokenizer made from `base` may have, and those that would contradict it."""
    return [*FILES, *filter(is_chat_template, base.files if base else ())]


def compact_json(content: Any) -> bytes:
    return msgspec.json.format(msgspec.json.encode(content), indent=0) + b"\n"


def indented_json(content: Json) -> bytes:
    return (json.dumps(content, indent=2) + "\n").encode()


class Exports:
    def __init__(self, spec: Json, config: Json, provenance: Provenance) -> None:
        self._spec, self._config, self._provenance = spec, config, provenance
        self._former_files = provenance.folder.files if provenance.folder else {}

    @collector_paused()
    def files(self) -> tuple[dict[str, bytes], dict[str, str]]:
        """The content of each file that can be written, and the reason for each that cannot."""
        files, left_out = self._files_that_hold(), {}
        if self._provenance.chat_template:
            files.pop(OLDER_TEMPLATE_FILE, None)
            files[TEMPLATE_FILE] = self._provenance.chat_template
        for name, write in self._writers().items():
            try:
                if name not in files:
                    files[name] = write()
            except Inexpressible as reason:
                left_out[name] = str(reason)
        for name in self._former_files:
            if name not in files:
                left_out[name] = "it would describe the tokenizer as it was before"
        files[SPEC] = files.pop(SPEC)  # Written last, so that the others are there with it.
        return files, left_out

    def _files_that_hold(self) -> dict[str, bytes]:
        """Those of its folder that are still true as they stand."""
        folder, former = self._provenance.folder, self._former_files
        spec, config = folder.contents() if folder and self._provenance.loaded else (None, None)
        if spec != self._spec:
            return {name: content for name, content in former.items() if is_chat_template(name)}
        if config != self._config:
            # `tokenizer.json` too, since it may lack tokens that only the old config listed.
            return {name: former[name] for name in former if name not in (SPEC, CONFIG, ROLES)}
        return dict(former)

    def _writers(self) -> dict[str, Callable[[], bytes]]:
        writers: dict[str, Callable[[], bytes]] = {
            SPEC: lambda: compact_json(self._spec),
            CONFIG: lambda: indented_json(self._config),
            RANKS_FILE: lambda: ranks_file(self._ranked()),
            "vocab.json": self._vocab_json,
            "merges.txt": self._merges_txt,
        }
        if model_type(self._spec) == "WordPiece":
            writers["vocab.txt"] = self._vocab_txt
        if self._spec["model"].get("byte_fallback") and not is_byte_level(self._spec):
            writers[MODEL_FILE] = self._sentencepiece_file
        if ROLES in self._former_files:
            writers[ROLES] = lambda: indented_json(roles_file(self._config))
        if ADDED in self._former_files:
            writers[ADDED] = self._added_tokens
        if self._provenance.base_ids is not None:
            writers[BASE_IDS] = lambda: compact_json(self._provenance.base_ids)
        return writers

    def _sentencepiece_file(self) -> bytes:
        if fault := fault_for_sentencepiece(self._spec):
            raise Inexpressible(fault)
        return model_file(self._spec, self._config)

    def _added_tokens(self) -> bytes:
        ids, added = token_ids(self._spec), self._spec["added_tokens"]
        return indented_json(
            {each["content"]: ids[each["content"]] for each in added if each["content"]}
        )

    @cached_property
    def _split(self) -> SplitSettings:
        """The split, if the tokenizer is a pattern and merges of bytes and nothing else."""
        spec, model = self._spec, self._spec["model"]
        if spec.get("version", "1.0") != "1.0":
            raise Inexpressible(f"its file has version {spec['version']}, not 1.0")
        if model_type(spec) != "BPE":
            raise Inexpressible(f"its model is {model_type(spec)}")
        if not is_byte_level(spec):
            raise Inexpressible("it is not byte-level")
        for setting in ("dropout", "continuing_subword_prefix", "end_of_word_suffix"):
            if model.get(setting):
                raise Inexpressible(f"it sets {setting}")
        try:
            split = read_pipeline(spec).split
        except UnsupportedPipeline as reason:
            raise Inexpressible(reason) from None
        if any(steps(spec.get("normalizer"))):
            raise Inexpressible("the format has no normaliser")
        if split.add_prefix_space:
            raise Inexpressible("the format has no prefix space")
        if split.steps or len(split.patterns) > 1:
            raise Inexpressible("it splits text in several steps, and the format takes one pattern")
        if not set(BYTE_CHARACTERS) <= model["vocab"].keys():
            raise Inexpressible("the vocabulary lacks some bytes")
        return split

    @cached_property
    def _merges(self) -> Array:
        try:
            return merge_ids(self._spec["model"])
        except UnsupportedModel as reason:
            raise Inexpressible(reason) from None

    def _is_all_reachable(self) -> bool:
        return not unreachable_ids(self._spec, parts_of(self._spec, self._merges))

    def tiktoken(self) -> tuple[str, dict[bytes, int], dict[str, int]]:
        """The pattern, the ranks and the special tokens."""
        spellings = ((spelling_of(name), id_) for name, id_ in self._ranked().items())
        ranks = {spelling: id_ for spelling, id_ in spellings if spelling}
        split, ids = self._split, token_ids(self._spec)
        if fussy := [*split.take_space, *split.take_space_after, *split.single_word]:
            raise Inexpressible(
                f"{fussy[0]!r} takes the white space beside it or is found only as a whole word"
            )
        return split.patterns[0], ranks, {token: ids[token] for token in split.special_tokens}

    def _ranked(self) -> dict[str, int]:
        """The id of each token that is not added."""
        if not tiktoken_agrees(self._split.patterns[0]):
            raise Inexpressible("tiktoken cannot run the pattern as we do")
        added = set(self._split.special_tokens)
        for first, second in pairwise(sorted(added)):
            if second.startswith(first):
                raise Inexpressible(
                    f"tiktoken may find the special token {first!r} where {second!r} stands"
                )
        if not self._provenance.reachable and (
            (np.diff(self._merges[:, 2]) < 0).any() or not self._is_all_reachable()
        ):
            raise Inexpressible("the merges do not follow from the order of the ids")
        vocab = self._spec["model"]["vocab"].copy()
        for name in ("", *added):
            vocab.pop(name, None)
        return vocab

    def _require_gpt2_style(self) -> None:
        """A base that had these files has readers that know the rest."""
        if "merges.txt" in self._former_files and model_type(self._spec) == "BPE":
            return
        if self._split.patterns != (PRESETS["gpt2"],):
            raise Inexpressible("the format implies the gpt2 pattern")
        if self._spec["model"].get("ignore_merges"):
            raise Inexpressible("the format has no ignore_merges")

    def _vocab_json(self) -> bytes:
        self._require_gpt2_style()
        return compact_json(self._spec["model"]["vocab"])

    def _merges_txt(self) -> bytes:
        self._require_gpt2_style()
        return "\n".join(["#version: 0.2", *map(" ".join, merge_pairs(self._spec)), ""]).encode()

    def _vocab_txt(self) -> bytes:
        """A token's line is its id. Readers take the casing from `tokenizer_config.json`."""
        spec, vocab = self._spec, self._spec["model"]["vocab"]
        kinds = [(spec.get(step) or {}).get("type") for step in ("normalizer", "pre_tokenizer")]
        if (*kinds, continuing_prefix(spec)) != ("BertNormalizer", "BertPreTokenizer", "##"):
            raise Inexpressible("the format implies BERT's own normaliser and split")
        if sorted(vocab.values()) != list(range(len(vocab))):
            raise Inexpressible("the format has no gaps between ids")
        if any(token.splitlines() != [token.rstrip()] for token in vocab):
            raise Inexpressible("a special token holds a line break or ends in white space")
        return "".join(token + "\n" for token in sorted(vocab, key=vocab.get)).encode()

    def minbpe(self) -> str:
        """minbpe numbers the bytes by value, then the merges, then the special tokens."""
        split, model = self._split, self._spec["model"]
        ids = {model["vocab"][name]: byte for byte, name in enumerate(BYTE_CHARACTERS)}
        merges = []
        for left, right, merged in self._merges.tolist():
            if left not in ids or right not in ids or merged in ids:
                raise Inexpressible("minbpe needs one merge for each token, in order")
            ids[merged] = len(ids)
            merges.append(f"{ids[left]} {ids[right]}")
        if model.get("ignore_merges") and not self._is_all_reachable():
            raise Inexpressible("the format has no ignore_merges")
        specials = split.special_tokens
        if any(len(token.split()) != 1 or token != token.strip() for token in specials):
            raise Inexpressible("a special token holds white space")
        # minbpe finds words with `findall`, reads the pattern as one line, and strips it.
        pattern = tiktoken_pattern(split.patterns[0]).replace("\n", r"\n").replace("\r", r"\r")
        listed = [f"{token} {id_}" for id_, token in enumerate(specials, len(ids))]
        return "\n".join(["minbpe v1", pattern, str(len(listed)), *listed, *merges, ""])
