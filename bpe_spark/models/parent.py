"""The tokenizer that a new one is made from, by `--base`, by `--like` or by `prune`."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from functools import cached_property

from bpe_spark.errors import BpeSparkError
from bpe_spark.storage.files import Location, Storage
from bpe_spark.storage.records import Json, checksum, fingerprint
from bpe_spark.text.splitter import SplitSettings
from bpe_spark.tokenizer.byte_level import spelling_of
from bpe_spark.tokenizer.config import as_its_class_runs_it
from bpe_spark.tokenizer.encoding.segmenter import Segmenter
from bpe_spark.tokenizer.encoding.tables import UnsupportedModel
from bpe_spark.tokenizer.exports import compact_json
from bpe_spark.tokenizer.folder import Folder, is_chat_template
from bpe_spark.tokenizer.pipeline import UnsupportedPipeline, read_pipeline
from bpe_spark.tokenizer.sentencepiece_style import piece_of
from bpe_spark.tokenizer.tokenizer_json import model_type, token_ids

_MODELS = {
    ("BPE", True): "byte-bpe",
    ("BPE", False): "char-bpe",
    ("WordPiece", False): "wordpiece",
    ("Unigram", False): "unigram",
}
"""By the type of a file's model, and by whether it is byte-level."""
# What a driver holds while it trains: the file, its Python objects, and the tables made from them.
_BYTES_PER_TOKEN, _BYTES_PER_MERGE = 600, 350


class Parent:
    """`fate` is what is to be done with it, such as "extended"."""

    def __init__(self, name: Location, fate: str, storage: Storage) -> None:
        self.name, self._fate = name, fate
        self.folder = Folder.read(name, storage)
        self.saved_spec, self.config = self.folder.contents()
        self.spec = as_its_class_runs_it(self.saved_spec, self.config)
        if self.spec.get("version", "1.0") != "1.0":
            raise self.refusal(f"its file has version {self.spec['version']}, not 1.0")
        self.spec = self.spec | {"version": "1.0"}
        with self._refusing():
            self.split, self.byte_level = read_pipeline(self.spec)
        kind = model_type(self.spec)
        if (kind, self.byte_level) not in _MODELS:
            raise self.refusal(f"its model is {'byte-level ' * self.byte_level}{kind}")
        self.model = _MODELS[kind, self.byte_level]
        """Its kind, as `--model` names it."""
        self.is_bpe = kind == "BPE"
        self.ids = token_ids(self.spec)
        self.size = max(self.ids.values(), default=-1) + 1
        merges = len(self.spec["model"].get("merges", ()))
        self.nbytes = self.size * _BYTES_PER_TOKEN + merges * _BYTES_PER_MERGE
        self._own_segmenter: Segmenter | None = None

    def refusal(self, reason: object) -> BpeSparkError:
        return BpeSparkError(f"{self.name} cannot be {self._fate}, because {reason}.")

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except (UnsupportedPipeline, UnsupportedModel) as reason:
            raise self.refusal(reason) from None

    @property
    def has_marks(self) -> bool:
        """Whether it is a BPE whose tokens mark where a word goes on or ends, as CLIP's do."""
        marks = map(self.spec["model"].get, ("continuing_subword_prefix", "end_of_word_suffix"))
        return self.is_bpe and any(marks)

    def refuse_marks(self) -> None:
        if self.has_marks:
            raise self.refusal("it is a BPE with a continuing_subword_prefix or end_of_word_suffix")

    @cached_property
    def fingerprint(self) -> str:
        """Of all that a new tokenizer takes from it."""
        files = self.folder.files
        templates = {name: checksum(files[name]) for name in files if is_chat_template(name)}
        return fingerprint([checksum(compact_json(self.spec)), str(self.config), templates])

    def split_of(self, spec: Json) -> SplitSettings:
        """The split of a tokenizer that differs from it only in its tokens."""
        with self._refusing():
            return read_pipeline(spec).split

    def segmenter(self, memory: int | None, spec: Json | None = None) -> Segmenter:
        """For its own words, or for those of a `spec` that differs from it only in its tokens.

        Its own tables are built once. Each segmenter has a cache of its own, which goes with it.
        """
        with self._refusing():
            if spec and spec["model"] != self.spec["model"]:
                return Segmenter(spec, self.split, memory)
            self._own_segmenter = self._own_segmenter or Segmenter(self.spec, self.split, memory)
        return copy(self._own_segmenter)

    def spelling(self, name: str) -> bytes:
        """A token's text, as the words of its split would hold it."""
        if self.byte_level:
            return spelling_of(name) or name.encode()
        return (piece_of(name) if self.split.space_marker else name).encode()
