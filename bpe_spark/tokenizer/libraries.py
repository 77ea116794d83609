"""Hand tokenizers to `tokenizers` and tiktoken, and check that those split as we do."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, lru_cache
from itertools import chain, pairwise
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from bpe_spark.errors import BpeSparkError, one_line
from bpe_spark.kernels.jit import Array
from bpe_spark.kernels.words import offsets_of
from bpe_spark.storage.records import Json
from bpe_spark.text.pattern import PRESETS, resolve
from bpe_spark.text.scanner import scanner_for
from bpe_spark.tokenizer.tokenizer_json import split_step, token_ids

UNCUT = {"padding": None, "truncation": None}
"""In place of a file's own settings, which are the caller's to choose."""
_PROBE = (
    'He\'s  said: "STRASSE, Straße, ſo" 1234567 ²½ ٣٤\r\n\r\n\tcamelCase snake_case $5 <a|b> ~^`\n'
    "q\u0301x नमस्ते 日本語のテキスト、한국어 Привет 🙂\u200d🙂 \x1c\t\x0b\x85\xa0\u180e Ⓐ end.  \n"
)


@contextmanager
def failing_as(what_failed: str) -> Iterator[None]:
    """`tokenizers` raises plain `Exception`, and a panic of its Rust is not even that."""
    try:
        yield
    except (KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException as error:
        reason = one_line(error).partition(" at line")[0]
        raise BpeSparkError(f"{what_failed}: {reason}.") from None


def load_in_tokenizers(spec: Json) -> Any:
    from tokenizers import Tokenizer

    return Tokenizer.from_str(msgspec.json.encode(spec).decode())


def ready_to_encode(tokenizer: Any) -> Any:
    """`tokenizers` 1.x encodes only through a compiled tokenizer."""
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def template_ids(spec: Json) -> tuple[list[int], list[int]]:
    """Those that its template puts before a text, and after it."""
    if spec.get("version") == "1.0":  # Only the template matters, and a real model loads slowly.
        model = {"type": "WordLevel", "vocab": {"a": len(token_ids(spec))}, "unk_token": "a"}
        template = spec.get("post_processor")
        spec = {"version": "1.0", "added_tokens": [], "post_processor": template, "model": model}
    tokenizer = ready_to_encode(load_in_tokenizers(spec | UNCUT))
    plain, full = (
        list(tokenizer.encode("a", add_special_tokens=adds).ids) for adds in (False, True)
    )
    start = next(at for at in range(len(full) + 1) if full[at : at + len(plain)] == plain)
    return full[:start], full[start + len(plain) :]


@lru_cache(maxsize=1)
def limit_threads(threads: int) -> None:
    """For all of this process, which is how `tokenizers` takes it."""
    import tokenizers

    if hasattr(tokenizers, "set_max_threads"):
        tokenizers.set_max_threads(threads)
    else:
        os.environ["RAYON_NUM_THREADS"] = str(threads)
        os.environ["TOKENIZERS_PARALLELISM"] = str(threads > 1).lower()


class LibraryEncoder:
    """Any tokenizer, run by the installed `tokenizers`, without its padding and truncation."""

    def __init__(self, spec: Json, split_special_tokens: bool) -> None:
        import tokenizers

        self.name = f"tokenizers {tokenizers.__version__}"
        self._file = msgspec.json.encode(spec | UNCUT)
        self._split_special_tokens = split_special_tokens

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_tokenizer"}

    @cached_property
    def _tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        with failing_as(f"{self.name} cannot load the tokenizer"):
            return ready_to_encode(Tokenizer.from_str(self._file.decode()))

    def vocab(self) -> dict[str, int]:
        return self._tokenizer.get_vocab()

    def decode(self, ids: list[int], skip_special_tokens: bool) -> str:
        return self._tokenizer.decode(ids, skip_special_tokens=skip_special_tokens)

    def encode(self, documents: pa.StringArray) -> tuple[Array, Array]:
        """The ids of `documents`, and where each one's start."""
        tokenizer, texts = self._tokenizer, documents.to_pylist()
        with failing_as(f"{self.name} cannot encode a document"):
            if hasattr(tokenizer, "encode_batch_fast"):
                tokenizer.encode_special_tokens = self._split_special_tokens
                encodings = tokenizer.encode_batch_fast(texts, add_special_tokens=False)
            else:
                encodings = tokenizer.encode_batch(
                    texts,
                    add_special_tokens=False,
                    encode_special_tokens=self._split_special_tokens,
                )
        offsets = offsets_of(np.fromiter(map(len, encodings), np.uint32, len(texts)))
        ids = chain.from_iterable(encoding.ids for encoding in encodings)
        return np.fromiter(ids, np.uint32, offsets[-1]), offsets


def tiktoken_pattern(pattern: str) -> str:
    """tiktoken drops what its pattern doesn't match, so this matches those runs too."""
    return pattern if _is_preset(pattern) else rf"(?:{pattern})|(?:(?!{pattern})[\s\S])+"


def load_in_tiktoken(
    name: str, pattern: str, ranks: Mapping[bytes, int], specials: Mapping[str, int]
) -> Any:
    from tiktoken import Encoding

    return Encoding(
        name,
        pat_str=tiktoken_pattern(pattern),
        mergeable_ranks=dict(ranks),
        special_tokens=dict(specials),
    )


def check_pattern(pattern: str) -> None:
    """Refuse a pattern that the saved tokenizer could not run, or would read otherwise."""
    if _is_preset(pattern):
        return
    words = [word.decode() for word in _probe_words(pattern)]
    vocab = {word: id_ for id_, word in enumerate(dict.fromkeys(["", *words]))}
    split = split_step(pattern)
    model = {"type": "WordLevel", "vocab": vocab, "unk_token": ""}
    spec = {"version": "1.0", "added_tokens": [], "pre_tokenizer": split, "model": model}
    with failing_as("`tokenizers` cannot run the pattern"):
        ids = list(ready_to_encode(load_in_tokenizers(spec)).encode(_PROBE).ids)
    if ids != [vocab[word] for word in words]:
        raise BpeSparkError(
            "`tokenizers` reads the pattern differently from `regex`. Keep to what both share, "
            r"such as \p{…} classes in place of POSIX ones."
        )


def tiktoken_agrees(pattern: str) -> bool:
    if _is_preset(pattern):
        return True
    words = _probe_words(pattern)
    tokens = dict.fromkeys([*(bytes([byte]) for byte in range(256)), *words])
    ranks = {token: rank for rank, token in enumerate(tokens)}
    try:
        encoding = load_in_tiktoken("probe", pattern, ranks, {})
    except ValueError:
        return False
    return encoding.encode_ordinary(_PROBE) == [ranks[word] for word in words]


def _is_preset(pattern: str) -> bool:
    return any(pattern == resolve(name) for name in PRESETS)


def _probe_words(pattern: str) -> list[bytes]:
    text = _PROBE.encode()
    data, whole = np.frombuffer(bytearray(text), np.uint8), np.array([0, len(text)], np.uint32)
    (offsets,) = scanner_for(pattern).scan(data, whole)
    return [text[start:end] for start, end in pairwise(offsets.tolist())]
