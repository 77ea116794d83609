"""A finished evaluation, as a table, as JSON and as a page."""

from dataclasses import dataclass, field

from bpe_spark.commands.evaluate.tables import as_text
from bpe_spark.storage.files import Location, Storage, absolute
from bpe_spark.storage.records import Json, RecordFormat

RECORD = RecordFormat("evaluation.json", "bpe-spark evaluation", 1)
REPORT = "report.html"


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` returns. `record` is the content of `evaluation.json`."""

    record: Json = field(repr=False)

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

    def save(self, folder: Location, *, storage: Storage | None = None) -> None:
        """Write `evaluation.json` and `report.html`."""
        storage, folder = storage or Storage(), absolute(folder)
        page = self.html().encode(errors="replace")  # A file's name need not be UTF-8.
        RECORD.write(storage, folder, self.record)
        storage.write(f"{folder}/{REPORT}", page)
