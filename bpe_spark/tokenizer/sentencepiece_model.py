"""`tokenizer.model`, SentencePiece's own file, with the ids of a `tokenizer.json`."""

from itertools import groupby
from typing import NamedTuple

from bpe_spark.storage.records import Json
from bpe_spark.text.characters import BYTE_TOKENS, SPACE_MARKER
from bpe_spark.tokenizer.config import token_of
from bpe_spark.tokenizer.sentencepiece_style import (
    cuts_no_token,
    name_of,
    never_splits,
    prefix_space_of,
    user_score,
)
from bpe_spark.tokenizer.tokenizer_json import merge_pairs, model_type, steps, token_ids
from bpe_spark.tokenizer.user_tokens import overlapping, user_tokens_of
from bpe_spark.tokenizer.vocabulary import names_by_id, parts_of, unreachable_ids

MODEL_FILE = "tokenizer.model"
_SPARE_UNKNOWN = "<unk>"
_MOST_PIECE_BYTES = 7999


class Piece(NamedTuple):
    name: str
    score: float
    kind: str
    """A type of SentencePiece's schema, whose names llama.cpp shares."""


def fault_for_sentencepiece(spec: Json) -> str | None:
    """Why the format cannot give this tokenizer's ids, if it cannot. It completes "because …"."""
    prefix_space, users = prefix_space_of(spec), user_tokens_of(spec)
    added = [token for token in spec["added_tokens"] if not token["special"]]
    if prefix_space is None:
        return "SentencePiece would normalise text otherwise"
    if not cuts_no_token(spec) and not never_splits(spec):
        in_groups = len(list(steps(spec.get("pre_tokenizer")))) > 1
        return f"SentencePiece cannot split {'digits into groups' if in_groups else 'text alike'}"
    if prefix_space and users:
        return "SentencePiece puts no prefix space after a user token"
    if any(token[flag] for token in added for flag in ("lstrip", "rstrip", "single_word")):
        return "SentencePiece has no lstrip, rstrip or single_word"
    if any(
        {*token["content"]} & {" ", SPACE_MARKER} and not token["normalized"] for token in added
    ):
        return "SentencePiece would find its added tokens after marking spaces"
    if model_type(spec) == "Unigram" and (pair := next(overlapping(users), None)):
        return f"SentencePiece may find the user token {pair[1]!r} where it overlaps {pair[0]!r}"
    ids = token_ids(spec)
    if sorted(ids.values()) != list(range(len(ids))):
        return "SentencePiece has no gaps between ids"
    if not ids.keys() >= set(BYTE_TOKENS):
        return "SentencePiece needs a token for every byte"
    if len(set(map(name_of, ids))) < len(ids):
        return "two tokens differ only in a space and a ▁"
    if any("\0" in name or len(name_of(name).encode()) > _MOST_PIECE_BYTES for name in ids):
        return f"SentencePiece takes no token with a NUL, or of over {_MOST_PIECE_BYTES:,} bytes"
    if _unknown_of(spec) is None and _SPARE_UNKNOWN in ids:
        return f"SentencePiece needs an unknown token, and {_SPARE_UNKNOWN} has another use"
    if never_splits(spec) and not _merges_by_score(spec):
        return "SentencePiece's scores might choose other tokens"
    return None


def _merges_by_score(spec: Json) -> bool:
    """Whether another project's file is sure to merge as SentencePiece does. Ours always are.

    That joins any two neighbours that spell a token. It comes to the same if each token has one
    place among the merges, and merging its own text gives it.
    """
    model = spec["model"]
    if model_type(spec) != "BPE" or model.get("dropout"):
        return False
    made = [name for name, _ in groupby(left + right for left, right in merge_pairs(spec))]
    names = names_by_id(spec)
    unreachable = {names[id_] for id_ in unreachable_ids(spec, parts_of(spec))}
    return len(made) == len(set(made)) and unreachable <= set(BYTE_TOKENS)


def pieces_of(spec: Json) -> dict[int, Piece]:
    """Each token of a SentencePiece-style file, by id."""
    is_bpe, unknown, bytes_ = model_type(spec) == "BPE", _unknown_of(spec), set(BYTE_TOKENS)
    special = {token["content"]: token["special"] for token in spec["added_tokens"]}
    if is_bpe:  # The highest score merges first.
        ranked = enumerate(left + right for left, right in merge_pairs(spec))
        scores = {name: -float(rank) for rank, name in reversed(list(ranked))}
    else:
        scores = dict(spec["model"]["vocab"])

    def piece(name: str) -> Piece:
        if name == unknown:
            return Piece(name, 0.0, "UNKNOWN")
        if name in bytes_:
            return Piece(name, 0.0, "BYTE")
        if name not in special:
            return Piece(name, scores.get(name, 0.0), "NORMAL")
        if special[name]:
            return Piece(name, 0.0, "CONTROL")
        if is_bpe:
            return Piece(name_of(name), scores.get(name, 0.0), "USER_DEFINED")
        # Unigram gives a USER_DEFINED piece a score of its own, too low to be sure of winning.
        return Piece(name_of(name), user_score(name), "NORMAL")

    return {id_: piece(name) for name, id_ in token_ids(spec).items()}


def _unknown_of(spec: Json) -> str | None:
    model = spec["model"]
    if model.get("unk_id") is not None:
        return str(model["vocab"][model["unk_id"]][0])
    return model.get("unk_token")


def model_file(spec: Json, config: Json) -> bytes:
    """For a `spec` in which `fault_for_sentencepiece` finds none."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    pieces = [piece for _, piece in sorted(pieces_of(spec).items())]
    if _unknown_of(spec) is None:  # SentencePiece needs one, though bytes always stand in for it.
        pieces.append(Piece(_SPARE_UNKNOWN, 0.0, "UNKNOWN"))
    ids = {piece.name: id_ for id_, piece in enumerate(pieces)}
    roles = {role: token_of(config, role) for role in ("bos", "eos", "pad")}
    roles["unk"] = _unknown_of(spec) or _SPARE_UNKNOWN
    proto = ModelProto(
        pieces=[{"piece": name, "score": score, "type": kind} for name, score, kind in pieces],
        trainer_spec={
            "model_type": model_type(spec).upper(),
            "vocab_size": len(pieces),
            "byte_fallback": True,
            **{f"{role}_id": ids.get(token or "", -1) for role, token in roles.items()},
            **{f"{role}_piece": token for role, token in roles.items() if token},
        },
        normalizer_spec={
            "name": "identity",
            "add_dummy_prefix": prefix_space_of(spec),
            "remove_extra_whitespaces": False,
        },
    )
    return bytes(proto.SerializeToString(deterministic=True))
