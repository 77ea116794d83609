"""What `_manifest.json` says of the shards: their names, their totals, and whose they are."""

import uuid
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import NamedTuple

from bpe_spark.commands.encode.folder import SIDES, TRAIN, VALIDATION, Part
from bpe_spark.commands.encode.writers import TokenShard
from bpe_spark.corpus.documents import Tally
from bpe_spark.storage.records import Json, fingerprint

_LEAST_DIGITS = 5
_TOTALS = ("documents", "tokens")


class Encoded(NamedTuple):
    """What a run has made. Unless it shuffles, `written` is `read`."""

    read: Mapping[int, Part]
    """The parts of the plan."""
    origins: Mapping[int, str]
    """The INPUT that each of those is of."""
    written: Mapping[int, Part]
    """The parts that hold the shards."""


class Named(NamedTuple):
    shard: TokenShard
    name: str
    part: int

    def entry(self) -> Json:
        files = self.shard._replace(name=self.name).sizes
        totals = {"documents": self.shard.documents, "tokens": self.shard.tokens}
        return {"name": self.name, **totals, "files": files, "part": self.part}


def final_names(parts: Mapping[int, Part], earlier: Sequence[Json] = ()) -> list[Named]:
    """Each shard, with the name that sorts it into its place on its side, after `earlier` ones."""
    shards = [(number, shard) for number in sorted(parts) for shard in parts[number].shards]
    taken = Counter(each["name"].rpartition("/")[0] for each in earlier)
    digits = max(_LEAST_DIGITS, len(str(len(shards) - 1)))
    if earlier:
        digits = len(earlier[0]["name"].rpartition("-")[2])
    named = []
    for number, shard in shards:
        name = f"{shard.side}/part-{taken[shard.side]:0{digits}d}".lstrip("/")
        named.append(Named(shard, name, number))
        taken[shard.side] += 1
    return named


def contents(encoded: Encoded, named: Sequence[Named], earlier: Json) -> Json:
    """The manifest's account of the shards, added to that of the `earlier` one, if any."""
    first_part = earlier.get("parts", 0)
    shards = [*earlier.get("shards", [])]
    shards += [each._replace(part=first_part + each.part).entry() for each in named]
    read = asdict(sum((part.tally for part in encoded.read.values()), Tally()))
    del read["examples"]
    account = {
        **{total: sum(shard[total] for shard in shards) for total in _TOTALS},
        **{
            found: earlier.get(found, 0) + sum(getattr(p, found) for p in encoded.read.values())
            for found in ("special_texts", "unknown_tokens")
        },
        "read": {
            name: count + earlier.get("read", {}).get(name, 0) for name, count in read.items()
        },
        "sources": _sources(encoded, named, earlier.get("sources", [])),
        "parts": first_part + max(encoded.written, default=-1) + 1,
        "shards": shards,
    }
    for side in SIDES:
        if own := [shard for shard in shards if shard["name"].startswith(f"{side}/")]:
            account[side] = {total: sum(shard[total] for shard in own) for total in _TOTALS}
    return account


def _sources(encoded: Encoded, named: Sequence[Named], earlier: Sequence[Json]) -> list[Json]:
    """A shuffled shard is of every input, so it is listed under none."""
    sources: dict[str, Json] = {
        each["name"]: each | {"shards": [*each["shards"]]} for each in earlier
    }
    for number, part in sorted(encoded.read.items()):
        name = encoded.origins[number]
        source = sources.setdefault(name, {"name": name, "documents": 0, "tokens": 0, "shards": []})
        for total in _TOTALS:
            source[total] += sum(getattr(shard, total) for shard in part.shards)
    if encoded.written is encoded.read:
        for each in named:
            sources[encoded.origins[each.part]]["shards"].append(each.name)
    return list(sources.values())


def data_paths(folder: str, shards: Sequence[Json]) -> Json:
    """Megatron's lists of a weight and a prefix for each shard. The weights are their tokens."""
    paths: dict[str, list[str]] = {}
    for shard in shards:
        key = "valid_data_path" if shard["name"].startswith(VALIDATION) else "data_path"
        paths.setdefault(key, []).extend([str(shard["tokens"]), f"{folder}/{shard['name']}"])
    return paths


def datasets_config(manifest: Json) -> bytes:
    """Tells `datasets.load_dataset` which files are data, and of which split.

    Its cache goes by this text and the folder's last name, not by the files. So the description
    differs for any other shards. Those of a DataFrame have no key, and are never the same.
    """
    shards = manifest["shards"]
    version = fingerprint([manifest["key"] or uuid.uuid4().hex, shards])
    folders = dict.fromkeys(shard["name"].rpartition("/")[0] for shard in shards)
    splits = "".join(
        f"  - split: {side or TRAIN}\n    path: {side and side + '/'}part-*.parquet\n"
        for side in sorted(folders)
    )
    config = f"- config_name: default\n  description: token shards {version}\n"
    return f"configs:\n{config}  data_files:\n{splits}".encode()
