"""What a file's name says of it, and which files of a folder are the corpus."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from bpe_spark.corpus.paths import starts_with_record
from bpe_spark.settings.reading import ReadOptions

_CODECS = {"gz": "gzip", "gzip": "gzip", "zst": "zstd", "zstd": "zstd", "bz2": "bz2", "xz": "xz"}
_FORMATS = {
    **dict.fromkeys(("jsonl", "ndjson", "jsonlines", "json"), "jsonl"),
    **dict.fromkeys(("parquet", "parq", "pq"), "parquet"),
    **dict.fromkeys(("arrow", "arrows", "feather", "ipc"), "arrow"),
    "csv": "csv",
    "tsv": "tsv",
}


def _any_of(words: str) -> re.Pattern[str]:
    return re.compile("|".join(words.split()))


_SCRIPT = _any_of("py sh ipynb ya?ml toml cfg")
_SOURCE = _any_of(
    "md mdx markdown rst adoc tex html? css xml c h cc cpp cxx hpp cs go rs java kt scala swift "
    "[cm]?js jsx tsx? vue rb php pl lua r jl hs ml sql s asm pyi"
)
_BINARY = _any_of(
    "zip tar tgz 7z rar lz4 lzma snappy jar whl orc avro db sqlite3? pdf docx xlsx? pptx? "
    "od[pst] epub png jpe?g gif bmp ico tiff? webp mp[34] wav flac ogg avi mov mkv webm ttf otf "
    "woff2? eot py[cod] o a obj dll dylib exe class wasm idx np[yz] pkl pickle pth h5 "
    "safetensors onnx"
)
# `train.pt` may be Portuguese, and `train.doc` the documents of a set of summaries.
_BINARY_OR_TEXT = _any_of("pt so br bin doc")
_FIRST_CODES = 1024
"""Any binary has a control code in this many bytes. Further on, one may be a stray in text."""
_LEFTOVER = _any_of("crc lock md5 sha1 sha256 incomplete crdownload swp .*~")
_METADATA = _any_of(
    r"(readme|licen[cs]e|copying|citation|datasheet|dataset_card)([-_.][a-z]{2}|-mit|-apache)?"
    r"(\.(md|txt|rst|cff|bib|html))? (dataset_infos?|dataset_dict|state|metadata|croissant)\.json "
    r"(md5|sha1|sha256|check)sums?(\.txt)? requirements\.txt"
)
_OF_A_TOKENIZER = _any_of(
    r"(tokenizer(_config)?|vocab|special_tokens_map|added_tokens)\.json (merges|vocab)\.txt "
    r"tokenizer\.(model|tiktoken) chat_template\.jinja"
)
_MARKER = _any_of(
    r"\..* ~\$.* _success _(common_)?metadata _(started|committed)_.* _temporary _spark_metadata "
    r"__pycache__ __macosx .*_\$folder\$ thumbs\.db desktop\.ini"
)
_SPARK_PART = re.compile(r"/part-\d+-[^/]*?([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})[^/]*$")
_DATASETS_CACHE = re.compile(r"cache-[0-9a-f]{16}.*\.arrow")


class Name(NamedTuple):
    """A file's name in lower case and without its codec's extension, and what that says."""

    plain: str
    extension: str
    format: str
    codec: str | None

    @classmethod
    def of(cls, path: str) -> "Name":
        plain = path.rpartition("/")[2].lower()
        stem, dot, extension = plain.rpartition(".")
        if codec := _CODECS.get(extension) if dot else None:
            plain = stem
            _, dot, extension = plain.rpartition(".")
        extension = extension if dot else ""
        return cls(plain, extension, _FORMATS.get(extension, "text"), codec)


class Choice(NamedTuple):
    """The files to read, each with its format, and why each of the others is left out."""

    read: dict[str, Name]
    left_out: dict[str, str]


Heads = Callable[[Sequence[str]], Iterable[str]]
"""Gives the text that each of some files starts with."""

_REASONS = {
    "binary": "not text",
    "tokenizer": "a tokenizer's",
    "metadata": "describing the data",
    "script": "scripts beside the data",
}


def is_hidden(name: str) -> bool:
    """Whether a file or folder is hidden, or is a marker that a job or a desktop left."""
    return bool(_MARKER.fullmatch(name.lower()))


def spark_job(location: str) -> str | None:
    """The id that Spark puts in the name of each file that one job writes."""
    return match[1] if (match := _SPARK_PART.search(location)) else None


def choose_named(locations: Sequence[str], options: ReadOptions, heads: Heads) -> Choice:
    """Of files that the user asked for, all are read that can be."""
    names = {location: Name.of(location) for location in locations}
    if forced := options.input_format:
        return Choice({at: name._replace(format=forced) for at, name in names.items()}, {})
    binaries = dict.fromkeys(_binaries(names, heads), _REASONS["binary"])
    return Choice({at: name for at, name in names.items() if at not in binaries}, binaries)


def choose(top: str, locations: Sequence[str], options: ReadOptions, heads: Heads) -> Choice:
    """The corpus among the files that were found under the folder `top`.

    In a data set, the README, the metadata and the scripts at the top only describe the data. In a
    source tree, which has more files of code or markup than of other data, they are text like the
    rest, and so is a `.json` file that holds no records.
    """
    names = {location: Name.of(location) for location in locations}
    roles = _roles(names, heads)
    forced = options.input_format
    has_code = not {"script", "source"}.isdisjoint(roles.values())
    if has_code and not forced:
        unsure = [location for location, role in roles.items() if role == "json"]
        for location, head in zip(unsure, heads(unsure), strict=True):
            if starts_with_record(head, options.text_columns):
                roles[location] = "records"
    all_records = forced not in (None, "text")
    for location, role in roles.items():
        if role == "script" and location.rpartition("/")[0] != top and not all_records:
            roles[location] = "source"

    count = Counter(roles.values())
    code = count["source"] + (0 if count["records"] else count["script"])
    is_tree = code > count["text"] + count["records"] and not all_records
    unwanted = ("binary", "tokenizer") if is_tree else _REASONS
    choice = Choice({}, {})
    for location, role in roles.items():
        name = names[location]
        if role in unwanted:
            choice.left_out[location] = _REASONS[role]
        else:
            as_text = "text" if is_tree and role in ("json", "metadata") else None
            choice.read[location] = name._replace(format=forced or as_text or name.format)
    return choice


def _roles(names: Mapping[str, Name], heads: Heads) -> dict[str, str]:
    roles = {location: _role(name) for location, name in names.items()}
    roles |= dict.fromkeys(_binaries(names, heads), "binary")
    texts = {location.rpartition(".")[0] for location, role in roles.items() if role == "text"}
    for location, name in names.items():
        beside = location.rpartition("/")[0] + "/tokenizer.json"
        if beside in names and _OF_A_TOKENIZER.fullmatch(name.plain):
            roles[location] = "tokenizer"
        elif location.endswith(".sh") and location.removesuffix(".sh") in texts:
            roles[location] = "text"  # Beside `train.en`, `train.sh` is Serbo-Croatian.
    return roles


def _role(name: Name) -> str:
    if _LEFTOVER.fullmatch(name.extension):
        return "binary"
    if _METADATA.fullmatch(name.plain) or _DATASETS_CACHE.fullmatch(name.plain):
        return "metadata"
    if name.format != "text":
        return "json" if name.extension == "json" and not name.codec else "records"
    if _SCRIPT.fullmatch(name.extension):
        return "script"
    return "source" if _SOURCE.fullmatch(name.extension) else "text"


def _binaries(names: Mapping[str, Name], heads: Heads) -> list[str]:
    """By their extensions or, where text has the same one, by the control codes that they hold."""
    binaries = [at for at, name in names.items() if _BINARY.fullmatch(name.extension)]
    unsure = [at for at, name in names.items() if _BINARY_OR_TEXT.fullmatch(name.extension)]
    found = zip(unsure, heads(unsure), strict=True)
    return binaries + [at for at, head in found if re.search("[\0-\x08]", head[:_FIRST_CODES])]
