"""Change which tokens a `tokenizer.json` has, and keep all the rest of it in step."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence

import numpy as np

from bpe_spark.bpe.leaves import NO_PART, final_pairs
from bpe_spark.garbage import collector_paused
from bpe_spark.kernels.jit import Array
from bpe_spark.kernels.words import offsets_of
from bpe_spark.storage.records import Json
from bpe_spark.tokenizer.encoding.tables import merge_ids
from bpe_spark.tokenizer.tokenizer_json import (
    added_token,
    continuing_prefix,
    merge_pairs,
    model_type,
    names_of,
    token_ids,
)


def size_of(spec: Json) -> int:
    """One more than the highest id of its model."""
    vocab = spec["model"]["vocab"]
    return len(vocab) if isinstance(vocab, list) else max(vocab.values(), default=-1) + 1


def names_by_id(spec: Json) -> list[str]:
    """The tokens of its model. An id that has none gets ""."""
    vocab = spec["model"]["vocab"]
    if isinstance(vocab, list):
        return [name for name, _ in vocab]
    return names_of(vocab, size_of(spec))


def with_model(spec: Json, **fields: object) -> Json:
    return spec | {"model": spec["model"] | fields}


def with_tokens(spec: Json, names: Iterable[str]) -> Json:
    """Those of `names` that its model lacks take the next ids. In Unigram they score 0."""
    vocab = spec["model"]["vocab"]
    known = dict(vocab) if isinstance(vocab, list) else vocab
    new = [name for name in dict.fromkeys(names) if name not in known]
    if isinstance(vocab, list):
        return with_model(spec, vocab=vocab + [[name, 0.0] for name in new])
    return with_model(spec, vocab=vocab | {name: i for i, name in enumerate(new, size_of(spec))})


def with_special_tokens(spec: Json, tokens: Sequence[str], take_space: Collection[str]) -> Json:
    """With more special `tokens`, and with all its added ones in its model, under the same ids.

    Outside the model they would move, for `tokenizers` numbers them after its last token.
    """
    ids, wanted = token_ids(spec), set(tokens)
    added = [
        each | {"id": ids[name], "special": each["special"] or name in wanted}
        for each in spec["added_tokens"]
        if (name := each["content"])
    ]
    if isinstance(spec["model"]["vocab"], dict):
        spec = with_model(spec, vocab=ids)
    old = dict.fromkeys(each["content"] for each in added)
    spec = with_tokens(spec, [*old, *tokens])
    if new := [token for token in tokens if token not in old]:
        ids = token_ids(spec)
        added += [added_token(ids[token], token, token in take_space) for token in new]
    return spec | {"added_tokens": added}


@collector_paused()
def with_merges(spec: Json, names: Sequence[str], pairs: Array, size: float = math.inf) -> Json:
    """With a merge for each of `pairs` in turn, until it has `size` ids.

    The pairs index `names`, and then the tokens that they make.
    """
    names, vocab, merges = list(names), dict(spec["model"]["vocab"]), merge_pairs(spec)
    next_id, prefix = size_of(spec), continuing_prefix(spec)
    for left, right in zip(*pairs.T.tolist(), strict=True):
        if next_id >= size:
            break
        merges.append([names[left], names[right]])
        names.append(names[left] + names[right].removeprefix(prefix))
        next_id += vocab.setdefault(names[-1], next_id) == next_id
    return with_model(spec, vocab=vocab, merges=merges)


def needed_ids(spec: Json) -> set[int]:
    """Those of the tokens that it names: added, unknown, for padding, or in its template."""
    ids, model = token_ids(spec), spec["model"]
    needed: set[int] = set()
    names = [*(each["content"] for each in spec["added_tokens"]), model.get("unk_token")]
    _with_other_ids(spec, needed.add)
    return needed | {ids[name] for name in names if name in ids}


@collector_paused()
def restricted(spec: Json, kept: Collection[int]) -> Json:
    """With only the `kept` tokens, which include its `needed_ids`. Ids close up, in order."""
    old_ids, vocab = token_ids(spec), spec["model"]["vocab"]
    new_ids = {old: new for new, old in enumerate(sorted(kept))}
    if isinstance(vocab, list):
        vocab = [vocab[id_] for id_ in new_ids if id_ < len(vocab)]
    else:
        vocab = {name: new_ids[id_] for name, id_ in vocab.items() if id_ in new_ids}
    spec = _with_other_ids(with_model(spec, vocab=vocab), new_ids.__getitem__)
    if model_type(spec) == "BPE":
        marked = len(continuing_prefix(spec))
        pairs = ([a, b] for a, b in merge_pairs(spec) if a in vocab and b in vocab)
        merges = [[a, b] for a, b in pairs if a + b[marked:] in vocab]
        spec = with_model(spec, merges=merges)
    added = [each for each in spec["added_tokens"] if each["content"]]
    return spec | {"added_tokens": [t | {"id": new_ids[old_ids[t["content"]]]} for t in added]}


def _with_other_ids(spec: Json, new_id: Callable[[int], object]) -> Json:
    """With `new_id` of each id that stands outside its vocabulary and its added tokens."""

    def processor(step: Json) -> Json:
        changed = {
            key: [step[key][0], new_id(step[key][1])] for key in step.keys() & {"cls", "sep"}
        }
        if "processors" in step:
            changed["processors"] = list(map(processor, step["processors"]))
        if "special_tokens" in step:
            tokens = step["special_tokens"].items()
            listed = {name: each | {"ids": list(map(new_id, each["ids"]))} for name, each in tokens}
            return step | {"special_tokens": listed}
        return step | changed

    if spec.get("post_processor"):
        spec = spec | {"post_processor": processor(spec["post_processor"])}
    if padding := spec.get("padding"):
        spec = spec | {"padding": padding | {"pad_id": new_id(padding["pad_id"])}}
    unknown = spec["model"].get("unk_id")
    return spec if unknown is None else with_model(spec, unk_id=new_id(unknown))


def unmarked_names(spec: Json) -> list[str]:
    """As `names_by_id`, without the marks of where a word goes on or ends, such as "##"."""
    names, (prefix, suffix) = names_by_id(spec), _marks(spec)
    names = [name.removesuffix(suffix) or name for name in names] if suffix else names
    return [name.removeprefix(prefix) or name for name in names] if prefix else names


def _marks(spec: Json) -> tuple[str, str]:
    return continuing_prefix(spec), spec["model"].get("end_of_word_suffix") or ""


def parts_of(spec: Json, merges: Array | None = None) -> Array:
    """For each id of a BPE model, the two tokens that merging makes it from.

    One character has `NO_PART` twice, and so has a token that merging its own text does not give.
    `merges` are its `merge_ids`, if the caller has them.
    """
    merges = merge_ids(spec["model"]) if merges is None else merges
    texts = unmarked_names(spec)
    lengths = np.fromiter(map(len, texts), np.uint32, len(texts))
    symbols = _marked_characters(spec, texts) if any(_marks(spec)) else _characters(texts, lengths)
    longer = lengths > 1
    symbols, offsets = symbols[np.repeat(longer, lengths)], offsets_of(lengths[longer])
    parts = np.full((len(texts), 2), NO_PART)
    parts[longer] = final_pairs(symbols, offsets, merges, len(texts) + 1)
    return parts


def _characters(texts: list[str], lengths: Array) -> Array:
    """The id of each character of `texts`, end to end. One that has none gets `len(texts)`."""
    points = np.frombuffer("".join(texts).encode("utf-32-le"), np.uint32)
    id_of = np.full(int(points.max(initial=0)) + 1, len(texts), np.uint32)
    id_of[points[offsets_of(lengths)[:-1][lengths == 1]]] = np.flatnonzero(lengths == 1)
    return id_of[points]


def _marked_characters(spec: Json, texts: list[str]) -> Array:
    """The same for a model with marks, in which "ab</w>" starts as "a" and "##b</w>"."""
    (prefix, suffix), vocab, ids = _marks(spec), spec["model"]["vocab"], []
    for name, text in zip(names_by_id(spec), texts, strict=True):
        if characters := [prefix + character for character in text]:
            if not name.startswith(prefix + text):
                characters[0] = text[0]
            if name.endswith(text + suffix):
                characters[-1] += suffix
        ids += [vocab.get(character, len(texts)) for character in characters]
    return np.array(ids, np.uint32)


def unreachable_ids(spec: Json, parts: Array) -> list[int]:
    """Those of the tokens of a BPE model that are neither added, nor one character, nor made."""
    names, added = names_by_id(spec), {each["content"] for each in spec["added_tokens"]}
    texts, unmade = unmarked_names(spec), np.flatnonzero(parts[:, 0] == NO_PART).tolist()
    return [id_ for id_ in unmade if len(texts[id_]) > 1 and names[id_] not in added]
