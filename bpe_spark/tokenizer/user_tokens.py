"""User tokens: added tokens that are not special. Training cuts both kinds out of text alike."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from bpe_spark.storage.records import Json


def with_user_tokens(spec: Json, tokens: Collection[str]) -> Json:
    """`spec`, in which those of its added tokens are not special."""
    wanted = set(tokens)
    added = [
        token | {"special": False} if token["content"] in wanted else token
        for token in spec["added_tokens"]
    ]
    return spec | {"added_tokens": added}


def user_tokens_of(spec: Json) -> list[str]:
    return [token["content"] for token in spec["added_tokens"] if not token["special"]]


def overlapping(tokens: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each token that ends as another starts, or as it starts itself, with one such other.

    "abc" and "cd" overlap in "abcd", where libraries differ on which of the two they find.
    """
    starting_with = defaultdict(list)
    for token in tokens:
        for length in range(1, len(token)):
            starting_with[token[:length]].append(token)
    for token in tokens:
        for start in range(1, len(token)):
            if others := starting_with.get(token[start:]):
                yield token, max(others, key=len)
