"""Print the documents of Parquet shards with `tokenizers`' decode_batch: decode_peer.py SHARDS"""

import sys
from pathlib import Path

import pyarrow.parquet as pq
from tokenizers import Tokenizer

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    tokenizer = Tokenizer.from_file(str(folder / "_tokenizer/tokenizer.json"))
    for shard in sorted(folder.glob("*.parquet")):
        for batch in pq.ParquetFile(shard).iter_batches(10_000, columns=["input_ids"]):
            texts = tokenizer.decode_batch(batch.column(0).to_pylist(), skip_special_tokens=False)
            lines = (text if text.endswith("\n") else text + "\n" for text in texts)
            sys.stdout.buffer.write("".join(lines).encode())
