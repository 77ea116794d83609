"""The `decode` command: print documents of token shards."""

import json
import sys

from bpe_spark.commands.decode.shards import Shards
from bpe_spark.errors import BpeSparkError
from bpe_spark.settings.shard_requests import DecodeRequest


def run(request: DecodeRequest) -> None:
    shards = Shards(request.shards, tokenizer=request.tokenizer)
    numbers = range(len(shards))[request.documents or slice(None)]
    if request.documents and not numbers:
        raise BpeSparkError(
            f"--documents chooses none of the {len(shards):,} documents. They count from 0."
        )
    for number in numbers:
        text = shards.text(number)
        if request.jsonl:
            record = {"document": number, "text": text, "input_ids": shards[number].tolist()}
            text = json.dumps(record, ensure_ascii=False)
        sys.stdout.buffer.write(text.encode() + b"\n" * (not text.endswith("\n")))
    sys.stdout.buffer.flush()
