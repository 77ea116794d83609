"""Which shards are these? What `encode` compares to resume, to do nothing, or to append."""

import json
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

from bpe_spark.settings.encoding import EncodeOptions
from bpe_spark.stages.sources import Source, in_effect
from bpe_spark.storage.records import Json, checksum, fingerprint
from bpe_spark.tokenizer.tokenizer import Tokenizer

Stamps = list[list[Any]]
"""The location, the size and the time of change of each input file."""


@dataclass(frozen=True)
class ShardIdentity:
    """All that the shards depend on. `wanted` has `split_special_tokens` decided."""

    source: Source
    wanted: EncodeOptions
    tokenizer: Tokenizer

    @cached_property
    def tokenizer_file(self) -> bytes:
        return self.tokenizer.file()

    @cached_property
    def tokenizer_checksum(self) -> str:
        return checksum(self.tokenizer_file)

    @cached_property
    def _settings(self) -> Json:
        # `fingerprint` leaves out a 0, which is a seed like any other.
        wanted = self.wanted
        return asdict(wanted) | {"shuffle": str(wanted.shuffle), "shard_mb": wanted.shard_bytes}

    @cached_property
    def _source(self) -> Json:
        return {} if self.source.frame is not None else self.source.identity()

    @property
    def inputs(self) -> Stamps:
        return self._source.get("files", [])

    def options_key(self, inputs: Stamps) -> str:
        """Of all but the text and the tokenizer, as far as it bears on `inputs`."""
        source = in_effect(self._source | {"files": inputs})
        return fingerprint([self._settings, source.get("options")])

    @property
    def _options_key_of_0_2(self) -> str:
        """Release 0.2.0 also went by the reading options that had no effect."""
        return fingerprint([self._settings, self._source.get("options")])

    def has_options_of(self, manifest: Json) -> bool:
        keys = self.options_key(manifest["inputs"]), self._options_key_of_0_2
        return manifest["options"] in keys

    def key_with(self, inputs: Stamps) -> str:
        return self._key(self.options_key(inputs), inputs)

    def _key(self, options: str, inputs: Stamps) -> str:
        return fingerprint([options, self.tokenizer_checksum, inputs, self._source.get("digest")])

    @cached_property
    def key(self) -> str | None:
        """None for a DataFrame, since nothing tells whether one has changed."""
        return None if self.source.frame is not None else self.key_with(self.inputs)

    def matches(self, record: Json) -> bool:
        """Whether a manifest or a plan is of this work."""
        if not record or not self.key:
            return False
        if is_of_0_1(record):
            return bool(record["key"] == self._key_of_0_1)
        return record["key"] in (self.key, self._key(self._options_key_of_0_2, self.inputs))

    @cached_property
    def _key_of_0_1(self) -> str:
        spec = checksum(json.dumps(self.tokenizer.spec).encode())
        return fingerprint([self.source.identity(as_spelled=True), self._settings, spec])

    def of_files(self, numbers: list[int]) -> "ShardIdentity":
        """The same work on some of the input files."""
        source = self.source
        files = [source.files[at] for at in numbers]
        origins = [source.origins[at] for at in numbers]
        return replace(self, source=replace(source, files=files, origins=origins))


def is_of_0_1(record: Json) -> bool:
    return "options" not in record
