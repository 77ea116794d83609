"""The folder of a training run: a tokenizer for each size, and `run.json`."""

from collections.abc import Iterable, Mapping, Sequence
from importlib.util import find_spec

from bpe_spark.commands.job import Job
from bpe_spark.errors import BpeSparkError
from bpe_spark.progress import series
from bpe_spark.storage.records import Json, checksum
from bpe_spark.tokenizer.folder import MODEL_CONFIG
from bpe_spark.tokenizer.result import TOKENIZER
from bpe_spark.tokenizer.tokenizer import Tokenizer


class TrainedFolder:
    """With several `sizes`, each has a folder named after it. `names` are the files of one."""

    def __init__(self, job: Job, sizes: Sequence[int], names: Iterable[str]) -> None:
        self._job, self._sizes, self._progress = job, list(sizes), job.cluster.progress
        self._prefixes = {size: f"{size}/" if len(sizes) > 1 else "" for size in sizes}
        paths = [prefix + name for name in names for prefix in self._prefixes.values()]
        self._output = job.output(TOKENIZER, paths)
        self.location = self._output.folder

    @property
    def holds_this_run(self) -> bool:
        return self._output.record.get("vocab_sizes") == self._sizes and self._job.made(
            self._output
        )

    def check(self) -> None:
        """Refuse to replace what we may not. Edits leave it this run's, but for tokenizer.json."""
        output = self._output
        if output.overwrite or not self.holds_this_run:
            return output.check()
        for name, stamp in output.recorded.items():
            if (
                name.endswith("tokenizer.json")
                and name in output.present
                and not output.has(name, stamp)
            ):
                raise output.changed(name)

    def finished(self) -> dict[int, Tokenizer] | None:
        """The tokenizers, if this run has finished and they are there.

        Files that were deleted since are written again if they follow from the others.
        """
        output = self._output
        if output.overwrite or not self.holds_this_run:
            return None
        missing = output.recorded.keys() - output.present.keys()
        if any(name.endswith(("tokenizer.json", "tokenizer_config.json")) for name in missing):
            return None
        tokenizers = {
            size: Tokenizer.load(f"{output.folder}/{prefix}", storage=output.storage)
            for size, prefix in self._prefixes.items()
        }
        if not missing:
            self._progress.say(f"{output.folder} already holds this tokenizer: nothing to do")
            return tokenizers
        files, _ = self._files(tokenizers)
        if any(checksum(files.get(name, b"")) != output.recorded[name] for name in missing):
            return None
        self._restore(files)
        return tokenizers

    def write(self, tokenizers: Mapping[int, Tokenizer], record: Json) -> None:
        files, left_out = self._files(tokenizers)
        if not self._output.overwrite and self.holds_this_run:
            return self._restore(files)
        head = {"finished": True, "key": self._job.identity.key, "vocab_sizes": self._sizes}
        written = {name: checksum(content) for name, content in files.items()}
        self._output.publish(files, head | {"files": written, "left_out": left_out} | record)
        for reason in dict.fromkeys(left_out.values()):
            names = series(name for name in left_out if left_out[name] == reason)
            self._progress.say(f"left out {names}, because {reason}")

    def check_beside_model(self) -> None:
        """A model's own config can make `AutoTokenizer` give other ids, with no error."""
        storage = self._output.storage
        for prefix in self._prefixes.values():
            folder = f"{self.location}/{prefix}".removesuffix("/")
            if storage.size(f"{folder}/{MODEL_CONFIG}") is None or not find_spec("transformers"):
                continue
            from bpe_spark.commands.check.command import check_folder

            try:
                agreement = check_folder(folder, None, storage)
            except BpeSparkError as error:
                raise BpeSparkError(f"the tokenizer is saved, but {error}") from None
            self._progress.say(f"the ids are the same in {series(agreement.compared)}")

    def _restore(self, files: Mapping[str, bytes]) -> None:
        """Write the files of the finished run that are missing, and touch no other."""
        output = self._output
        missing = {
            name: files[name]
            for name in files.keys() & output.recorded.keys() - output.present.keys()
        }
        written = output.recorded | {name: checksum(content) for name, content in missing.items()}
        record = {name: value for name, value in output.record.items() if name != "files"}
        output.publish(missing, record | {"files": written}, kept=output.present)
        self._progress.say(f"wrote {series(sorted(missing))} again, in {output.folder}")

    def _files(
        self, tokenizers: Mapping[int, Tokenizer]
    ) -> tuple[dict[str, bytes], dict[str, str]]:
        """The content of each file by its path, and the reason for each format that is left out."""
        files: dict[str, bytes] = {}
        left_out: dict[str, str] = {}
        for size, tokenizer in tokenizers.items():
            own, reasons = tokenizer.files()
            files |= {self._prefixes[size] + name: content for name, content in own.items()}
            left_out |= reasons
        return files, left_out
