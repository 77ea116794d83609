"""The `check` command: load a folder in each library, and compare the ids with its own."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bpe_spark.commands.calls import python_call
from bpe_spark.commands.check import texts
from bpe_spark.commands.check.libraries import LIBRARIES, Encode, Library
from bpe_spark.corpus.documents import joined
from bpe_spark.errors import BpeSparkError
from bpe_spark.garbage import collector_paused
from bpe_spark.kernels.jit import Array
from bpe_spark.progress import counted
from bpe_spark.settings.runtimes import CheckRequest
from bpe_spark.storage.files import Location, Storage
from bpe_spark.tokenizer.encoder import Encoder
from bpe_spark.tokenizer.exports import Provenance
from bpe_spark.tokenizer.folder import MODEL_CONFIG, SPEC, Folder
from bpe_spark.tokenizer.libraries import failing_as, template_ids
from bpe_spark.tokenizer.tokenizer import Tokenizer

_TEXTS_AT_ONCE = 2000


class _Batch(NamedTuple):
    """Some texts, and the ids that each library must give."""

    texts: list[str]
    ids: Array
    offsets: Array
    plain: bool
    """Whether none of them spells a special token."""

    def ids_of_each(self) -> Iterator[list[int]]:
        ids = self.ids.tolist()
        return (ids[start:end] for start, end in pairwise(self.offsets.tolist()))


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
    spec = folder.spec()
    _, config = folder.completed(spec)  # Refuses a broken file.
    tokenizer = Tokenizer(spec, config, provenance=Provenance())
    model_config = folder.location.removesuffix(SPEC) + MODEL_CONFIG
    if storage.size(model_config) is not None:
        folder.files[MODEL_CONFIG] = storage.read(model_config).to_pybytes()
    tried = texts.lines_of(texts.read(text_file, storage))
    tried += texts.of_tokenizer(tokenizer, texts.of_each_token(tokenizer))
    encoder, agreement = Encoder(spec, threads=None), Agreement({}, {})
    batches = list(_encoded(encoder, tried))
    for library in LIBRARIES:
        if library.file not in folder.files:
            agreement.skipped[library.name] = f"there is no {library.file}"
        elif not find_spec(library.package):
            agreement.skipped[library.name] = f"{library.package} is not installed"
        else:
            own = [each for each in batches if library.finds_special_tokens or each.plain]
            _compare(library, name, folder, tokenizer, own, encoder.encode_text(b"a"))
            agreement.compared[library.name] = sum(len(each.texts) for each in own)
    return agreement


def _encoded(encoder: Encoder, tried: list[str]) -> Iterator[_Batch]:
    for start in range(0, len(tried), _TEXTS_AT_ONCE):
        some = tried[start : start + _TEXTS_AT_ONCE]
        utf8 = [text.encode() for text in some]
        is_plain = encoder.special_texts(joined(utf8)) == 0
        for plain in True, False:
            if rows := np.flatnonzero(is_plain == plain).tolist():
                ids, offsets = encoder.encode(joined([utf8[row] for row in rows]))
                yield _Batch([some[row] for row in rows], ids.copy(), offsets.copy(), plain)


def _compare(
    library: Library,
    name: Location,
    folder: Folder,
    tokenizer: Tokenizer,
    batches: list[_Batch],
    ids_of_a: list[int],
) -> None:
    source = f"{name}" if library.file == SPEC else f"the {library.file} in {name}"

    def compare(some: list[str], ours: Iterable[list[int]], theirs: Encode, how: str = "") -> None:
        with failing_as(f"{library.name} cannot encode with {source}"):
            found = theirs(some)
        for text, wanted, ids in zip(some, ours, found, strict=True):
            if ids != wanted:
                raise BpeSparkError(
                    f"{library.name}, given {source}, gives other ids{how} for "
                    f"{texts.difference(tokenizer, text, wanted, ids)}. {loaded.way_out}"
                )

    with failing_as(f"{library.name} cannot load {source}"), collector_paused():
        loaded = library.load(folder, tokenizer.spec)
    for batch in batches:
        compare(batch.texts, batch.ids_of_each(), loaded.encode)
    if loaded.with_template:
        before, after = template_ids(tokenizer.spec)
        ours = [before + ids_of_a + after]
        compare(["a"], ours, loaded.with_template, ", with its special tokens,")
