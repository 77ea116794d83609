"""What goes into token shards."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from bpe_spark.errors import BpeSparkError
from bpe_spark.settings.checks import require, require_choice, require_whole
from bpe_spark.settings.option import Option

FORMATS = ("parquet", "megatron", "datatrove", "nanogpt", "llmc")
UNINDEXED_FORMATS = ("nanogpt", "llmc")


@dataclass(frozen=True, kw_only=True)
class EncodeOptions:
    """What goes into the shards."""

    format: Annotated[str, Option("Of the shards.", choices=FORMATS)] = "parquet"
    bos: Annotated[str | None, Option("Put this token before each document.", "TOKEN")] = None
    eos: Annotated[str | None, Option("Put this token after each document.", "TOKEN")] = None
    split_special_tokens: Annotated[
        bool | None,
        Option(
            "Encode a special token's text in a document as ordinary text, or else as that token.",
            unset="as text, unless over 1% of the first documents hold one",
        ),
    ] = None
    keep_columns: Annotated[
        Sequence[str],
        Option("A column to keep beside the ids.", "NAME", flags="--keep-column", repeats=True),
    ] = ()
    shuffle: Annotated[int | None, Option("Shuffle documents across shards.", "SEED")] = None
    shard_mb: Annotated[
        float | None, Option("MB of input for each shard.", unset="a 64th, from 16 to 256")
    ] = None
    validation: Annotated[
        float | None,
        Option(
            "Put this share of the documents in validation/, and the others in train/.", "SHARE"
        ),
    ] = None

    def __post_init__(self) -> None:
        share = self.validation
        is_share = share is None or (isinstance(share, int | float) and 0 < share < 1)
        require(is_share, "validation", share, "over 0 and under 1, such as 0.001")
        require_choice("format", self.format or "", FORMATS)
        for role, token in (("bos", self.bos), ("eos", self.eos)):
            require(token is None or isinstance(token, str), role, token, "a token's text")
        require(not isinstance(self.shuffle, bool), "shuffle", self.shuffle, "a seed, such as 0")
        require_whole("shuffle", self.shuffle, 0)
        sized = isinstance(self.shard_mb, int | float) and 0.001 <= self.shard_mb <= 500
        require(self.shard_mb is None or sized, "shard_mb", self.shard_mb, "from 0.001 to 500")
        named = [self.keep_columns] if isinstance(self.keep_columns, str) else self.keep_columns
        object.__setattr__(self, "keep_columns", tuple(dict.fromkeys(named)))
        require("input_ids" not in self.keep_columns, "keep_column", "input_ids", "another column")
        if self.keep_columns and self.format != "parquet":
            raise BpeSparkError(
                f"--format {self.format} holds only ids. Use parquet, or keep no columns."
            )
        if self.format in UNINDEXED_FORMATS and self.bos is None and self.eos is None:
            raise BpeSparkError(
                f"{self.format} shards have no index, so give --eos to end each document, "
                "or --bos to begin it."
            )

    @property
    def shard_bytes(self) -> int | None:
        return None if self.shard_mb is None else round(self.shard_mb * 1e6)
