"""The `check` command: load a folder in each library, and compare the ids with its own."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec

import pyarrow as pa

from bpe_spark.commands.calls import python_call
from bpe_spark.commands.check import texts
from bpe_spark.commands.check.readers import READERS, Encode, Reader, in_tokenizers
from bpe_spark.errors import BpeSparkError, one_line
from bpe_spark.progress import counted
from bpe_spark.settings.runtimes import CheckRequest
from bpe_spark.storage.files import Location, Storage
from bpe_spark.tokenizer.encoder import Encoder
from bpe_spark.tokenizer.folder import MODEL_CONFIG, SPEC, Folder
from bpe_spark.tokenizer.tokenizer import Tokenizer

_TEXTS_AT_ONCE = 2000


@dataclass(frozen=True)
class Agreement:
    """What `check` returns."""

    compared: dict[str, int]
    """The number of texts on which each library gave the same ids."""
    skipped: dict[str, str]
    """Why each other library was not tried."""

    def __str__(self) -> str:
        same = (
            f"{name}: the same ids on {counted(n, 'text')}" for name, n in self.compared.items()
        )
        others = (f"{name}: not tried, because {why}" for name, why in self.skipped.items())
        return "\n".join([*same, *others])


def run(request: CheckRequest) -> Agreement:
    """Check that each installed library gives the ids of the `tokenizer.json` in `folder`.

    They are tried on the lines of `text_file`, on built-in texts, and on the text of each token.
    The first text that differs raises a BpeSparkError, which gives the way out.
    """
    return check_folder(request.folder, request.text_file, Storage())


check = python_call("check", CheckRequest, run)


def check_folder(name: Location, text_file: Location | None, storage: Storage) -> Agreement:
    folder = Folder.read(name, storage)
    folder.contents()  # Refuses a broken file.
    model_config = folder.location.removesuffix(SPEC) + MODEL_CONFIG
    if storage.size(model_config) is not None:
        folder.files[MODEL_CONFIG] = storage.read(model_config).to_pybytes()
    tokenizer = Tokenizer(json.loads(folder.files[SPEC]))
    every = texts.lines_of(texts.read(text_file, storage)) + texts.of_tokenizer(tokenizer)
    spelled = Encoder(tokenizer.spec).special_texts(pa.array(every, pa.string()))
    plain = [text for text, specials in zip(every, spelled, strict=True) if not specials]
    agreement = Agreement({}, {})
    for reader in READERS:
        if reader.file not in folder.files:
            agreement.skipped[reader.name] = f"there is no {reader.file}"
        elif not find_spec(reader.package):
            agreement.skipped[reader.name] = f"{reader.package} is not installed"
        else:
            tried = every if reader.finds_special_tokens else plain
            _compare(reader, name, folder, tokenizer, tried)
            agreement.compared[reader.name] = len(tried)
    return agreement


def _compare(
    reader: Reader, name: Location, folder: Folder, tokenizer: Tokenizer, tried: list[str]
) -> None:
    source = f"{name}" if reader.file == SPEC else f"the {reader.file} in {name}"

    def compare(some: list[str], ours: Encode, theirs: Encode, how: str = "") -> None:
        with _failing_as(f"{reader.name} cannot encode with {source}"):
            found = theirs(some)
        for text, wanted, ids in zip(some, ours(some), found, strict=True):
            if ids != wanted:
                raise BpeSparkError(
                    f"{reader.name}, given {source}, gives other ids{how} for "
                    f"{texts.difference(tokenizer, text, wanted, ids)}. {loaded.way_out}"
                )

    with _failing_as(f"{reader.name} cannot load {source}"):
        loaded = reader.load(folder, tokenizer.spec)
    for start in range(0, len(tried), _TEXTS_AT_ONCE):
        compare(tried[start : start + _TEXTS_AT_ONCE], tokenizer.encode_batch, loaded.encode)
    if loaded.with_template:
        ours = in_tokenizers(tokenizer.spec, add_special_tokens=True)
        compare(["a"], ours, loaded.with_template, ", with its special tokens,")


@contextmanager
def _failing_as(problem: str) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, MemoryError):
        raise
    except BaseException as error:  # A library's Rust panic is no Exception.
        raise BpeSparkError(f"{problem}: {one_line(error)}.") from None
