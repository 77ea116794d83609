"""A tokenizer's folder as a result: what the owner of an output folder needs to know of it."""

from collections.abc import Iterable, Mapping

from bpe_spark.errors import respelled
from bpe_spark.storage.files import Storage
from bpe_spark.storage.output import Output, ResultKind, for_save
from bpe_spark.storage.records import RecordFormat

RUN = RecordFormat("run.json", "bpe-spark run", 1)
TOKENIZER = ResultKind("tokenizer", RUN, lambda record: record["files"], anyones_is_replaced=True)


def save_files(
    storage: Storage,
    folder: str,
    files: Mapping[str, bytes],
    contradicting: Iterable[str],
    overwrite: bool,
) -> None:
    """Write a tokenizer's `files`, in place of one that we wrote there and nobody has changed.

    No file of the `contradicting` names may stay beside them. The tokenizers of other sizes, in
    folders below, are left as they are, and so is the record of the run that trained them.
    """
    names = [*files, *contradicting]
    output = Output(storage, folder, TOKENIZER, names=names, overwrite=overwrite)
    others = [name for name in output.present if "/" in name and name not in files]
    with respelled(for_save):
        output.publish(files, kept=[*others, RUN.file])
