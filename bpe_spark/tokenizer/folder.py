"""A tokenizer is a folder: which of its files are the tokenizer's, and what they say together."""

import codecs
import json
import re
from pathlib import Path
from typing import NamedTuple

import msgspec

from bpe_spark.errors import BpeSparkError, one_line
from bpe_spark.garbage import collector_paused
from bpe_spark.storage.files import Location, Storage, absolute, is_remote
from bpe_spark.storage.records import Json
from bpe_spark.tokenizer.chat_template import MORE_TEMPLATES_FOLDER, TEMPLATE_FILES
from bpe_spark.tokenizer.checking import checked
from bpe_spark.tokenizer.config import config_for, resolved_config, with_config_tokens

SPEC, CONFIG = "tokenizer.json", "tokenizer_config.json"
ROLES, ADDED, BASE_IDS = "special_tokens_map.json", "added_tokens.json", "base_ids.json"
MODEL_CONFIG = "config.json"
"""The model's own file. It may name the tokenizer's class, so it is read, but never written."""

FILES = (
    *(SPEC, CONFIG, ROLES, ADDED, BASE_IDS),
    *("tokenizer.tiktoken", "vocab.json", "merges.txt", "vocab.txt", "tekken.json"),
    *("tokenizer.model", "spiece.model", "sentencepiece.bpe.model", "spm.model"),
)
"""The files that name tokens or ids, and so contradict any other tokenizer beside them."""
_CODE = r"(?<=\")\w+(?=\.\w+\")"  # The module of a class in `auto_map`: "module.Class".


def is_chat_template(name: str) -> bool:
    return name in TEMPLATE_FILES or name.startswith(MORE_TEMPLATES_FOLDER + "/")


class Folder(NamedTuple):
    """A tokenizer's files as they were read. Each call parses them anew."""

    location: str
    """Of its `tokenizer.json`."""
    files: dict[str, bytes]
    """The content of each, by its name in the folder."""
    model_config: Json
    """The model's `config.json`, if only that tells the tokenizer's class."""

    @classmethod
    def read(cls, name: Location, storage: Storage) -> "Folder":
        """From a folder, its `tokenizer.json` or a repository. Another file stands alone."""
        location = _find(name, storage)
        folder, _, file = location.rpartition("/")
        files = {SPEC: storage.read(location).to_pybytes()}
        if file != SPEC:
            return cls(location, files, {})

        def read_any_of(*names: str) -> None:
            for each in names:
                if each not in files and storage.size(f"{folder}/{each}") is not None:
                    files[each] = storage.read(f"{folder}/{each}").to_pybytes()

        read_any_of(*FILES, *TEMPLATE_FILES, MODEL_CONFIG)
        templates = storage.listing(f"{folder}/{MORE_TEMPLATES_FOLDER}")
        read_any_of(*(f"{MORE_TEMPLATES_FOLDER}/{each}" for each in sorted(templates)))
        found = cls(location, files, {})
        config = found.parsed(CONFIG)
        classes = json.dumps(config.get("auto_map"))
        read_any_of(*(f"{module}.py" for module in re.findall(_CODE, classes)))
        model_config = {} if config.get("tokenizer_class") else found.parsed(MODEL_CONFIG)
        files.pop(MODEL_CONFIG, None)
        return cls(location, files, model_config)

    def parsed(self, name: str) -> Json:
        """A file of settings, or `{}` if there is none."""
        try:  # `transformers` writes these with Python's `json`, which allows `Infinity`.
            return msgspec.convert(json.loads(self.files.get(name, "{}")), Json)
        except (ValueError, msgspec.ValidationError) as error:
            raise self._broken(name, error) from None

    def spec(self) -> Json:
        """`tokenizer.json` by itself, checked."""
        text = self.files[SPEC].removeprefix(codecs.BOM_UTF8)
        try:
            with collector_paused():
                return checked(msgspec.json.decode(text), self.location)
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            raise BpeSparkError(
                f"{self.location} is not a tokenizer.json: {one_line(error)}."
            ) from None

    def completed(self, spec: Json) -> tuple[Json, Json]:
        """Its `spec` and its config, each with what `transformers` takes from other files."""
        try:
            config = resolved_config(
                spec, self.parsed(CONFIG), self.parsed(ROLES), self.model_config
            )
            spec = with_config_tokens(spec, config, self.parsed(ADDED))
            return spec, config if config["tokenizer_class"] else config_for(spec, {}, config)
        except msgspec.ValidationError as error:
            raise self._broken(f"{CONFIG}, {ROLES} or {ADDED}", error) from None

    def contents(self) -> tuple[Json, Json]:
        return self.completed(self.spec())

    def _broken(self, name: str, error: Exception) -> BpeSparkError:
        folder = self.location.rpartition("/")[0]
        return BpeSparkError(f"{name} in {folder} is broken: {one_line(error)}. Mend it.")


def _find(name: Location, storage: Storage) -> str:
    """The location of the `tokenizer.json` that a user's `name` stands for."""
    given = absolute(name)
    for location in (given, f"{given}/{SPEC}"):
        if storage.size(location) is not None:
            return location
    if not is_remote(given) and Path(given).exists():
        raise BpeSparkError(f"the folder {name} has no tokenizer.json.")
    problem = f"{name} is not a tokenizer.json, or a folder that has one"
    if not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", str(name)) or str(name).endswith(".json"):
        raise BpeSparkError(f"{problem}.")
    try:
        location = f"{_download(str(name))}/{SPEC}"
    except Exception as error:  # The hub's client raises many kinds, from several libraries.
        kind = type(error).__name__
        raise BpeSparkError(f"{problem}, and Hugging Face gave none ({kind}).") from None
    if storage.size(location) is None:
        raise BpeSparkError(f"the Hugging Face repository {name} has no tokenizer.json.")
    return location


def _download(repository: str) -> str:
    """The folder of its tokenizer's files in Hugging Face's cache."""
    from huggingface_hub import snapshot_download, utils

    wanted = [*FILES, *TEMPLATE_FILES, MODEL_CONFIG]
    wanted += [f"{MORE_TEMPLATES_FOLDER}/*", "tokenization_*.py"]

    class Bar(utils.tqdm):
        monitor_interval = 0  # Or it leaves a thread behind, and then workers cannot be forked.

    # It draws a bar even when every file is in the cache.
    had_bars = not utils.are_progress_bars_disabled()
    if had_bars:
        utils.disable_progress_bars()
    try:
        return str(snapshot_download(repository, allow_patterns=wanted, tqdm_class=Bar))
    finally:
        if had_bars:
            utils.enable_progress_bars()
