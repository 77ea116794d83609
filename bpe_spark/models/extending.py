"""How merging starts from the tokens of a tokenizer that has merges already."""

from collections.abc import Callable, Collection
from functools import partial

import numpy as np

from bpe_spark.bpe.pairs import id_type
from bpe_spark.bpe.vocabulary import LENGTH, Vocabulary
from bpe_spark.engine.budget import give_back
from bpe_spark.kernels.words import Words
from bpe_spark.stages.bands import Start
from bpe_spark.storage.records import Json
from bpe_spark.tokenizer.encoding.segmenter import Segmenter
from bpe_spark.tokenizer.tokenizer_json import continuing_prefix
from bpe_spark.tokenizer.vocabulary import names_by_id


def carrying_on(
    spec: Json,
    segmenter: Segmenter,
    spelling: Callable[[str], bytes],
    max_length: int | None,
    stand_ins: Collection[str] = (),
) -> tuple[list[str], Start]:
    """The name of each id of `spec`, and a start from words as `segmenter` gives them.

    Since those are the tokens that text really has, every new one is reachable. No new one repeats
    an old one's `spelling`, or holds one of the `stand_ins` for characters that `spec` lacks.
    """
    names, vocab = names_by_id(spec), spec["model"]["vocab"]
    prefix = continuing_prefix(spec)
    # No word has an id that has no spelling.
    spellings = [spelling(name.removeprefix(prefix)) or b"?" for name in names]
    vocabulary = Vocabulary.of(spellings, (each for each in spellings if len(each) > 1), max_length)
    # Whatever such a token joined would be too long.
    apart = [vocab[name] for name in stand_ins if name in vocab]
    vocabulary.spellings[apart, LENGTH] = vocabulary.max_length
    give_back()  # Building a large base's tables took several times their size.
    return names, Start(
        vocabulary, partial(_segmented, segmenter, id_type(len(names))), segments=True
    )


def _segmented(segmenter: Segmenter, dtype: np.dtype, words: Words) -> Words:
    ids = segmenter.apply(words)
    return ids._replace(symbols=ids.symbols.astype(dtype, copy=False))
