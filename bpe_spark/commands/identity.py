"""Which run is this? A run is known by what its inputs and options mean, not by their spelling."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import product

from bpe_spark.models.model import Model
from bpe_spark.settings.mixture import Mixture
from bpe_spark.settings.text import ROLES, TextOptions
from bpe_spark.settings.training import USUAL_COVERAGE, TrainOptions
from bpe_spark.stages.languages import Languages
from bpe_spark.stages.sources import Source, in_effect
from bpe_spark.storage.records import Json, fingerprint
from bpe_spark.text.pattern import SUPERWORDS, resolve

# Checkpoints serve any size. The weights are with the inputs, and other files with the model.
_KNOWN_OTHERWISE = ("vocab_size", "add_tokens", "weights", "base", "like", "chat_template")
# The keys of release 0.1.0 lack these, so they count only when they are set.
_NEWER = ("digits", "user_tokens", "model_max_length")
_MOST_FILES_RECORDED = 1000


@dataclass(frozen=True)
class RunIdentity:
    """All that a word table and its merges depend on."""

    text: TextOptions
    train: TrainOptions
    mixture: Mixture
    model: Model
    sources: Sequence[Source]
    languages: Languages | None = None

    @cached_property
    def key(self) -> str:
        """What checkpoints and results are stored under."""
        settings = self._settings | self._meanings
        if parity := settings.get("parity"):
            settings["parity"] = parity | {"parallel": list(map(in_effect, parity["parallel"]))}
        return self._key(settings, [in_effect(each.identity()) for each in self.sources])

    def matches(self, stored_key: str | None) -> bool:
        if stored_key is None:
            return False
        return stored_key == self.key or stored_key in (self._key_of_0_2, *self._keys_of_0_1)

    @property
    def description(self) -> Json:
        """What a result's record says of the run."""
        inputs = [_abridged(source.identity()) for source in self.sources]
        return {"settings": self._settings, "patterns": self.model.split.patterns, "inputs": inputs}

    def _key(self, settings: Json, inputs: list[Json]) -> str:
        patterns = self.model.split.patterns
        return fingerprint({"settings": settings, "patterns": patterns, "inputs": inputs})

    @property
    def _settings(self) -> Json:
        """As they were given."""
        given = asdict(self.text) | asdict(self.train) | vars(self.mixture)
        left_out = (*_KNOWN_OTHERWISE, *(name for name in _NEWER if not given[name]))
        kept = {name: value for name, value in given.items() if name not in left_out}
        parity = {"parity": self.languages.identity()} if self.languages else {}
        return kept | self.model.identity | parity

    @property
    def _defaults(self) -> Json:
        """What each option that may be left out then comes to."""
        text = self.text
        if self.train.parent:
            return {}
        return {
            "pattern": "gpt2" if text.model == "byte-bpe" else None,
            "template": "bert" if text.model == "wordpiece" else "none",
            "character_coverage": USUAL_COVERAGE.get(text.model),
        }

    @property
    def _meanings(self) -> Json:
        """One spelling for each of the settings that have several."""
        text, train, mixture, given = self.text, self.train, self.mixture, self._settings
        evens_out = len(self.sources) > 1 and mixture.temperature not in (None, 1)
        return {
            **{name: given[name] or default for name, default in self._defaults.items()},
            **{f"{role}_token": text.roles.get(role) for role in ROLES},
            "pattern": None,  # The patterns that it stands for are in the key.
            "special_tokens": text.specials,
            "reserved_tokens": None,
            "min_frequency": max(train.min_frequency, 1),
            "superword_pattern": train.superword_from
            and resolve(train.superword_pattern or SUPERWORDS),
            "temperature": float(mixture.temperature or 1) if evens_out else None,
            "sample": float(mixture.sample),
            "seed": mixture.seed if mixture.sample < 1 else None,
        }

    @cached_property
    def _key_of_0_2(self) -> str:
        """Release 0.2.0 also went by the reading options that had no effect."""
        inputs = [source.identity() for source in self.sources]
        return self._key(self._settings | self._meanings, inputs)

    @cached_property
    def _keys_of_0_1(self) -> set[str]:
        """Release 0.1.0 stored a key of the settings as they were spelled."""
        inputs = [source.identity(as_spelled=True) for source in self.sources]
        return {self._key(settings, inputs) for settings in self._spellings()}

    def _spellings(self) -> Iterator[Json]:
        """The settings, with each that is at its default both given and left out."""
        given = self._settings | self.model.identity_in_0_1
        usual = {n: value for n, value in self._defaults.items() if given[n] in (None, value)}
        for values in product(*({None, value} for value in usual.values())):
            yield given | dict(zip(usual, values, strict=True))


def _abridged(identity: Json) -> Json:
    files = identity.get("files", [])
    if len(files) <= _MOST_FILES_RECORDED:
        return identity
    return identity | {"files": files[:_MOST_FILES_RECORDED], "files_in_all": len(files)}
