"""Which evaluation is this? One that would give the same figures may be replaced unasked."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from bpe_spark.settings.evaluating import EvaluateRequest
from bpe_spark.stages.sources import Source, in_effect
from bpe_spark.storage.records import Json, checksum, fingerprint
from bpe_spark.tokenizer.folder import SPEC
from bpe_spark.tokenizer.tokenizer import Tokenizer


@dataclass(frozen=True)
class EvaluationIdentity:
    request: EvaluateRequest
    sources: Sequence[Source]
    tokenizers: Mapping[str, Tokenizer]

    @cached_property
    def key(self) -> str | None:
        """None unless every source is files, since only those can be told without reading."""
        if not all(source.files for source in self.sources):
            return None
        return self._key([in_effect(source.identity()) for source in self.sources])

    def _key(self, inputs: list[Json]) -> str:
        request = self.request
        return fingerprint(
            {
                "inputs": inputs,
                "tokenizers": [checksum(each.file()) for each in self.tokenizers.values()],
                "sample": [request.sample, request.seed] if request.sample < 1 else None,
                "parallel": request.parallel,
            }
        )

    def matches(self, record: Json) -> bool:
        if self.key is None or not record.get("key"):
            return False
        if "parallel" not in record:
            return record["key"] in self._keys_of_0_1()
        # Release 0.2.0 also went by the reading options that had no effect.
        return record["key"] in (self.key, self._key([each.identity() for each in self.sources]))

    def _keys_of_0_1(self) -> list[str]:
        """Release 0.1.0 went by names as they were spelled, and by each tokenizer as it printed.

        It knew a tokenizer from disk by `tokenizer.json` alone, with no tokens from its config.
        """
        if self.request.parallel:
            return []
        inputs = [[source.name, source.identity(as_spelled=True)] for source in self.sources]
        named = self.tokenizers.items()
        in_memory = [[name, str(each.spec)] for name, each in named]
        on_disk = [[name, str(json.loads(each.files()[0][SPEC]))] for name, each in named]
        sampling = self.request.sample, self.request.seed
        return [fingerprint([inputs, specs, *sampling]) for specs in (in_memory, on_disk)]
