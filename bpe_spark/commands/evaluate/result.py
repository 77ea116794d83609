"""A finished evaluation, as a table, as JSON and as a page."""

from dataclasses import dataclass, field
from typing import Any

from bpe_spark.commands.evaluate.tables import as_text
from bpe_spark.errors import BpeSparkError, respelled
from bpe_spark.storage.files import Location, Storage, absolute
from bpe_spark.storage.output import Output, ResultKind, for_save
from bpe_spark.storage.records import Json, RecordFormat, checksum

RECORD = RecordFormat("evaluation.json", "bpe-spark evaluation", 1)
REPORT = "report.html"
EVALUATION = ResultKind("evaluation", RECORD, lambda record: record.get("files", {}))


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` returns. `record` is the content of `evaluation.json`."""

    record: Json = field(repr=False)

    @classmethod
    def load(cls, folder: Location, *, storage: Storage | None = None) -> "Evaluation":
        """From the `evaluation.json` in `folder`, whichever release wrote it."""
        record = RECORD.read(storage or Storage(), absolute(folder))
        if record is None:
            raise BpeSparkError(f"{folder} has no {RECORD.file}. Name the folder of an evaluation.")
        return cls(record)

    def result(self, tokenizer: str, source: str | None = None) -> Json:
        """The figures of one tokenizer, on one source or on all together."""
        sources = {each["name"]: each for each in self.record["sources"]}
        results = (self.record["total"] if source is None else sources[source])["results"]
        return {each["tokenizer"]: each for each in results}[tokenizer]

    def __str__(self) -> str:
        return as_text(self.record)

    def html(self) -> str:
        """One page that needs no other file and no network."""
        from bpe_spark.commands.evaluate.report import render

        return render(self.record)

    def save(
        self, folder: Location, *, overwrite: bool = False, storage: Storage | None = None
    ) -> None:
        """Write `evaluation.json` and `report.html`, in place of any that nobody has changed."""
        output = evaluation_folder(storage or Storage(), absolute(folder), overwrite=overwrite)
        with respelled(for_save):
            self.publish(output)

    def publish(self, output: Output) -> None:
        page = self.html().encode(errors="replace")  # A file's name need not be UTF-8.
        record = {name: value for name, value in self.record.items() if name != "checksum"}
        output.publish({REPORT: page}, record | {"files": {REPORT: checksum(page)}})


def evaluation_folder(storage: Storage, folder: str, **settings: Any) -> Output:
    output = Output(storage, folder, EVALUATION, names=[REPORT], **settings)
    if output.record and "files" not in output.record:  # 0.1.0 kept no checksum of its report.
        output.adopt(REPORT)
    return output
