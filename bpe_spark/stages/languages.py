"""The languages of a run under parity: each source is one, with a translation or a ratio."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from bpe_spark.engine.cluster import Cluster
from bpe_spark.errors import BpeSparkError
from bpe_spark.progress import series
from bpe_spark.settings.mixture import Mixture
from bpe_spark.settings.parity import ParityOptions, parse_ratio
from bpe_spark.settings.reading import ReadOptions
from bpe_spark.stages.sources import Source, by_input, open_source
from bpe_spark.stages.turns import Parity
from bpe_spark.stages.word_table import word_table
from bpe_spark.storage.checkpoints import Checkpoints
from bpe_spark.storage.files import Storage
from bpe_spark.storage.records import Json
from bpe_spark.text.splitter import SplitSettings

_MOST_BLANK_BYTES = 4096  # A larger file is not opened just to see if it is all white space.


@dataclass(frozen=True)
class Languages:
    """It has either a translation or a ratio for each of `names`."""

    names: Sequence[str]
    translations: Sequence[Source]
    ratios: Sequence[float]
    plain_size: int
    """The vocabulary size up to which merges are plain BPE's."""

    def identity(self) -> Json:
        """Equal only if it gives the same merges. Also what `run.json` says of it."""
        parallel = [source.identity() for source in self.translations]
        return {"parallel": parallel, "ratios": list(self.ratios), "from": self.plain_size}

    def parity(
        self, cluster: Cluster, checkpoints: Checkpoints, split: SplitSettings, size: int
    ) -> Parity:
        """For merges that start at a vocabulary of `size`. It counts the translations' words."""
        shards = []
        if self.translations:
            table = word_table(
                cluster, checkpoints, self.translations, split, Mixture(), "parallel words", True
            )
            after = len(self.names)
            shards = [shard._replace(language=after + shard.language) for shard in table.shards]
        return Parity(self.names, max(self.plain_size - size, 0), shards, self.ratios)


def open_languages(
    options: ParityOptions,
    sources: Sequence[Source],
    text_column: str | Sequence[str],
    storage: Storage,
) -> Languages:
    names = [source.name for source in sources]
    if len(names) < 2:
        raise BpeSparkError(
            f"parity is between languages, and {names[0]} is the only input. "
            "Give each language as an input, or as counts, of its own."
        )
    if options.parity:
        reading = ReadOptions(text_column=text_column)
        translations = _translations(os.fspath(options.parity), names, reading, storage)
        return Languages(names, translations, (), options.parity_from or 0)
    return Languages(names, (), _ratios(options.parity_ratios, names), options.parity_from or 0)


def _language(path: str) -> str:
    """`_language("corpus/hi.txt.gz")` is "hi"."""
    return path.rstrip("/").rpartition("/")[2].partition(".")[0]


def _translations(
    folder: str, names: Sequence[str], reading: ReadOptions, storage: Storage
) -> list[Source]:
    everything = open_source(folder, [folder], reading, storage)
    files = defaultdict(list)
    for file in everything.files:
        files[_language(file.location)].append(file)
    languages, translations = list(map(_language, names)), []
    for at, (name, language) in enumerate(zip(names, languages, strict=True)):
        if (first := languages.index(language)) < at:
            raise BpeSparkError(
                f"{names[first]} and {name} are both the language {language!r}, as --parity goes "
                "by names without extensions. Name each input after its language."
            )
        own = files[language]
        if len(own) > 1:
            raise BpeSparkError(
                f"{series(file.location for file in own)} are each a translation for {name}. "
                "Leave one of them in the folder of --parity."
            )
        if not own or (
            own[0].size <= _MOST_BLANK_BYTES and not bytes(storage.read(own[0].location)).strip()
        ):
            raise BpeSparkError(
                f"{folder} has no text for {name}. "
                f"Put its translation there, in a file such as {language}.txt."
            )
        translations.append(replace(everything, name=own[0].location, files=own))
    return translations


def _ratios(
    given: Mapping[str, float | str] | Sequence[float | str], names: list[str]
) -> list[float]:
    if not isinstance(given, Mapping):
        if len(given) != len(names):
            raise BpeSparkError(f"--parity-ratio has {len(given)} ratios for {len(names)} inputs.")
        return list(map(parse_ratio, given))
    by_name = by_input("--parity-ratio", given, names)
    known = [name.rstrip("/") for name in names]
    if missing := [name for name in known if name not in by_name]:
        raise BpeSparkError(
            f"--parity-ratio is needed for every input. Give it for {series(missing)}."
        )
    return [parse_ratio(by_name[name]) for name in known]
