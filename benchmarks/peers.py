"""Train with another library, as its users would: peers.py PEER MODEL FILE SIZE PATTERN OUTPUT.

A peer whose merges can be compared with ours writes them to OUTPUT/tokenizer.json.
"""

import json
import os
import sys
from pathlib import Path
from typing import NamedTuple


class Job(NamedTuple):
    model: str
    file: str
    size: int
    pattern: str
    output: Path


def gigabpe(job: Job) -> None:
    from gigabpe import train_bpe

    split = "bytelevel" if job.model == "byte-bpe" else "whitespace"
    _, merges = train_bpe([job.file], job.size, pretokenizer=split)
    merges = merges[: job.size - 256]  # It spends no ids on unseen bytes, and so merges more.
    (job.output / "tokenizer.json").write_text(json.dumps({"model": {"merges": merges}}))


def gigatoken(job: Job) -> None:
    from gigatoken import train_bpe

    train_bpe(job.file, job.size, [])


def rustbpe(job: Job) -> None:
    from rustbpe import Tokenizer

    with Path(job.file).open(encoding="utf-8", newline="\n") as lines:
        Tokenizer().train_from_iterator(lines, job.size, pattern=job.pattern)


def tokenizers(job: Job) -> None:
    from tokenizers import implementations

    tokenizer = {
        "byte-bpe": implementations.ByteLevelBPETokenizer,
        "char-bpe": implementations.SentencePieceBPETokenizer,
        "wordpiece": lambda: implementations.BertWordPieceTokenizer(lowercase=False),
        "unigram": implementations.SentencePieceUnigramTokenizer,
    }[job.model]()
    limit = {"limit_alphabet": job.size // 4} if job.model in ("char-bpe", "wordpiece") else {}
    tokenizer.train([job.file], vocab_size=job.size, show_progress=False, **limit)
    tokenizer.save(str(job.output / "tokenizer.json"))


def transformers(job: Job) -> None:
    """A new tokenizer like the one that `pattern` names."""
    from transformers import AutoTokenizer

    old = AutoTokenizer.from_pretrained(job.pattern)
    with Path(job.file).open(encoding="utf-8", newline="\n") as stream:
        batches = iter(lambda: stream.readlines(1 << 20), [])
        new = old.train_new_from_iterator(batches, job.size, show_progress=False)
    new.save_pretrained(job.output)


def sentencepiece(job: Job) -> None:
    from sentencepiece import SentencePieceTrainer

    SentencePieceTrainer.train(
        input=job.file,
        model_prefix=str(job.output / "sentencepiece"),
        model_type="unigram" if job.model == "unigram" else "bpe",
        vocab_size=job.size,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        byte_fallback=True,
        max_sentence_length=1 << 24,
        num_threads=len(os.sched_getaffinity(0)),
        minloglevel=2,
    )


if __name__ == "__main__":
    peer, model, file, size, pattern, output = sys.argv[1:]
    Path(output).mkdir(parents=True, exist_ok=True)
    globals()[peer](Job(model, file, int(size), pattern, Path(output)))
