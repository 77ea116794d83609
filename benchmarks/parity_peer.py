"""Train with `tokenizers`' ParityBpeTrainer, at equal ratios: parity_peer.py MERGES FILE FILE..."""

import sys
from pathlib import Path

from tokenizers import Tokenizer, models, pre_tokenizers, trainers

if __name__ == "__main__":
    merges, *files = sys.argv[1:]
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.ParityBpeTrainer(
        num_merges=int(merges), variant="window", show_progress=False
    )
    languages = [Path(file).open(encoding="utf-8", newline="\n") for file in files]  # noqa: SIM115
    trainer.train_from_iterator(tokenizer, train_iterators=languages, ratio=[1.0] * len(files))
