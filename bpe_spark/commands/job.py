"""What the commands that work from the word table share: sources, a model, and checkpoints."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

from bpe_spark.commands.identity import RunIdentity
from bpe_spark.commands.stored_counts import check_counts, with_settings_of_counts
from bpe_spark.commands.working import describe_sources, input_files, output_folder, working
from bpe_spark.engine.budget import Budget, check_vocabulary_fits
from bpe_spark.engine.cluster import Cluster
from bpe_spark.engine.engine import open_engine
from bpe_spark.errors import BpeSparkError, DamagedFileError
from bpe_spark.models.model import Model, model_for
from bpe_spark.models.run import Run
from bpe_spark.settings.requests import CountRequest, PruneRequest, TrainRequest
from bpe_spark.settings.text import TextOptions
from bpe_spark.settings.training import TrainOptions
from bpe_spark.stages.languages import Languages, open_languages
from bpe_spark.stages.sources import (
    Source,
    named_counts,
    named_inputs,
    open_sources,
    paths_in,
    session_of,
)
from bpe_spark.stages.word_table import WordTable, commit_table, count_sources
from bpe_spark.storage.checkpoints import Checkpoints, remove_unrecorded
from bpe_spark.storage.files import Storage
from bpe_spark.storage.output import Output, ResultKind

ModelBuilder = Callable[[TextOptions, TrainOptions, Storage], Model]
_Result = TypeVar("_Result")
_MOST_REPAIRS = 5  # A disk that goes on damaging files should stop the run.


@dataclass(frozen=True)
class Job:
    """Until `start`, it changes nothing that an earlier run left."""

    request: TrainRequest | PruneRequest | CountRequest
    cluster: Cluster
    sources: Sequence[Source]
    text: TextOptions
    """With the settings that stored counts bring."""
    model: Model
    languages: Languages | None

    def output(self, kind: ResultKind, names: Iterable[str] = ()) -> Output:
        """The folder for the result. Refuses one in which that would replace an input."""
        workspace = self.cluster.workspace
        output = Output(
            workspace.storage,
            workspace.output,
            kind,
            names=names,
            overwrite=self.request.overwrite,
            progress=self.cluster.progress,
            workspace=workspace,
        )
        translations = self.languages.translations if self.languages else ()
        output.protect(input_files([*self.sources, *translations], self.request.train.parent))
        return output

    @cached_property
    def _frames_table(self) -> WordTable | None:
        """Only its content tells whether a DataFrame is the one in the checkpoints."""
        if all(source.frame is None for source in self.sources):
            return None
        mixture, apart = self.request.mixture, bool(self.languages)
        return count_sources(self.cluster, self.sources, self.model.split, mixture, apart)

    @cached_property
    def identity(self) -> RunIdentity:
        """Asking for it counts the words of any DataFrame."""
        request, sources = self.request, self.sources
        if table := self._frames_table:
            sources = [
                source if source.frame is None else replace(source, digest=facts["digest"])
                for source, facts in zip(sources, table.sources, strict=True)
            ]
        return RunIdentity(
            self.text, request.train, request.mixture, self.model, sources, self.languages
        )

    def made(self, output: Output) -> bool:
        """Whether the result in `output` is of these inputs and settings."""
        return (
            output.finished and bool(output.record) and self.identity.matches(output.record["key"])
        )

    def start(self, *, again: bool = False) -> Run:
        """Take up the checkpoints. A run done `again` ignores those that a finished one kept."""
        progress, identity = self.cluster.progress, self.identity
        checkpoints = Checkpoints(self.cluster.workspace, identity.key, identity.matches)
        if checkpoints.stale:
            progress.say("the checkpoints are of other inputs or settings: starting afresh")
        for damage in checkpoints.damage:
            progress.warn(damage)
        if again and not checkpoints.in_progress:
            checkpoints.forget()
        if self._frames_table:
            commit_table(checkpoints, "words", self._frames_table)
        checkpoints.sweep()
        return Run(
            self.cluster, checkpoints, identity.sources, self.request.mixture, self.languages
        )


@contextmanager
def open_job(
    request: TrainRequest | PruneRequest | CountRequest,
    work_folder: str,
    build: ModelBuilder = model_for,
) -> Iterator[Job]:
    """Open and check the inputs and the model, and claim `work_folder` in the output."""
    folder, parent = output_folder(request), request.train.parent
    inputs, counts = named_inputs(request.inputs, request.text_column), named_counts(request.counts)
    parity = request if isinstance(request, TrainRequest) and request.has_languages else None
    with open_engine(request.spark or session_of(inputs + counts), request.master) as engine:
        others = (parent, request.train.chat_template, parity and parity.parity)
        storage = engine.storage(folder, *others, *paths_in(inputs + counts))
        ours = [folder] if folder else []
        sources = open_sources(
            inputs, counts, request.read, request.mixture, storage, ours, bool(parity)
        )
        text = with_settings_of_counts(request, sources)
        model = build(text, request.train, storage)
        if not isinstance(request, CountRequest):
            check_vocabulary_fits(model.sizes_in_memory, request.driver_bytes)
        languages = None
        if parity:
            parity.check_with(model.kind, request.train, model.sizes[-1], model.base_size)
            languages = open_languages(parity, sources, request.text_column, storage)
        is_count = isinstance(request, CountRequest)
        with working(
            request, engine, storage, work_folder, sources, tasks_publish=is_count
        ) as work:
            cluster, sources = work
            if model.parent:  # The driver holds it all along, and forked workers inherit it.
                held = model.parent.nbytes
                symbols = Budget.of(request.driver_bytes - held).symbols
                budget = cluster.budget.holding(held)._replace(symbols=symbols)
                cluster = cluster._replace(budget=budget)
            check_counts(sources, text, model, request.train, cluster.progress)
            describe_sources(cluster.progress, sources)
            try:
                yield Job(request, cluster, sources, text, model, languages)
            except (BpeSparkError, OSError):
                with suppress(BpeSparkError, OSError):  # This frees a disk that has filled.
                    remove_unrecorded(
                        cluster.workspace, keep=(f.location for each in sources for f in each.files)
                    )
                raise


def despite_damage(run: Run, work: Callable[[], _Result]) -> _Result:
    """Do `work`, again each time that it finds a checkpoint damaged."""
    workspace = run.cluster.workspace
    for _ in range(_MOST_REPAIRS):
        try:
            return work()
        except DamagedFileError as error:
            workspace.check_owner()
            is_scratch = error.location.startswith(f"{workspace.folder}/")
            if not run.checkpoints.drop_holder_of(error.location) and not is_scratch:
                raise
            run.cluster.progress.warn(f"{error} Its stage is done again.")
            run.figures.clear()
            run.remarks.clear()
    return work()
