"""Read a sample of a corpus, in windows spread over all of it, and tell how much text it has."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bpe_spark.corpus.documents import Tally, offsets_of
from bpe_spark.corpus.files import REQUESTS_AT_ONCE, InputFile
from bpe_spark.corpus.opening import is_remote, open_file
from bpe_spark.corpus.ranges import FileRange, can_split, expansion
from bpe_spark.corpus.reader import opened_for, read_opened, read_range
from bpe_spark.kernels.words import to_column
from bpe_spark.settings.reading import ReadOptions
from bpe_spark.storage.files import Storage

SAMPLE_BYTES = 64 << 20
_LOCAL_WINDOWS, _REMOTE_WINDOWS = 2048, 512
_VISITS = 64
"""The most places at which tables, and large files that cannot be split, are read."""
_SKIM = {"bz2": 1, "xz": 2, "gzip": 8, "zstd": 8, None: 8}
"""How many bytes of such a file it is quick enough to read for each byte that is kept."""


class TextSample(NamedTuple):
    windows: list[pa.StringArray]
    text_bytes: int
    """Of the whole corpus."""
    heads_only: bool
    """Whether most of the corpus is in files of which just the start could be read."""
    tally: Tally

    @property
    def nbytes(self) -> int:
        return sum(map(_size, self.windows))


class _Probe(NamedTuple):
    split: FileRange
    weight: float
    """The bytes of files that it stands for."""
    quota: float = math.inf
    """Reading stops once this much text is kept."""
    stride: int = 1
    """One window in this many is kept."""
    parts: int = 1
    """The places at which a table is read."""


class _Reading(NamedTuple):
    windows: list[pa.StringArray]
    expansion: float
    """Bytes of text for each byte of the file."""
    head_only: bool
    tally: Tally


def take_sample(files: Sequence[InputFile], options: ReadOptions, storage: Storage) -> TextSample:
    """About `SAMPLE_BYTES` of text, or all that there is. The same files give the same sample."""
    files = [file for file in files if file.size]
    remote = any(is_remote(file.location) for file in files)
    most = _REMOTE_WINDOWS if remote else _LOCAL_WINDOWS
    window = max(SAMPLE_BYTES // most, _document_size(files, options, storage))
    share = SAMPLE_BYTES / sum(map(_likely_text, files))
    kinds: dict[tuple[bool, str, str | None], list[InputFile]] = defaultdict(list)
    for file in files:
        small = _likely_text(file) <= SAMPLE_BYTES // _VISITS
        kinds[small or _has_windows(file, options), file.format, file.codec].append(file)
    probes: list[_Probe] = []
    for (scattered, *_), alike in kinds.items():
        if scattered:
            probes += _scattered(alike, options, share, window, 2 * most)
        else:
            probes += _visits(alike, share)
    threads = REQUESTS_AT_ONCE if remote else 2
    # Each thread that unpacks a file with a large window holds one of its own.
    with ThreadPoolExecutor(1 if any(file.window for file in files) else threads) as pool:
        readings = list(pool.map(partial(_read, options, storage, window), probes))
    sizes = [probe.weight * read.expansion for probe, read in zip(probes, readings, strict=True)]
    unseen = sum(size for size, read in zip(sizes, readings, strict=True) if read.head_only)
    return TextSample(
        [window for read in readings for window in read.windows],
        round(sum(sizes)),
        unseen > sum(sizes) / 2,
        sum((read.tally for read in readings), Tally()),
    )


def _size(documents: pa.StringArray) -> int:
    offsets = offsets_of(documents)
    return int(offsets[-1] - offsets[0])


def _likely_text(file: InputFile) -> int:
    return file.size * expansion(file)


def _has_windows(file: InputFile, options: ReadOptions) -> bool:
    return not _is_table(file) and can_split(file, options)


def _document_size(files: Sequence[InputFile], options: ReadOptions, storage: Storage) -> int:
    """Each window is searched to the end of a document, so it should be no smaller than one."""
    windowed = [file for file in files if _has_windows(file, options)]
    if not windowed:
        return 0
    file, tally = max(windowed, key=lambda file: file.size), Tally()
    next(read_range(FileRange(file, 0, file.size), options, storage, tally), None)
    return tally.bytes // max(tally.documents, 1)


def _scattered(
    files: Sequence[InputFile], options: ReadOptions, share: float, window: int, most: int
) -> list[_Probe]:
    """A random `share` of the windows of files. A small file that has none is taken whole."""
    cells = [math.ceil(file.size / window) if _has_windows(file, options) else 1 for file in files]
    ends, total = np.cumsum(cells), sum(cells)
    wanted = min(math.ceil(total * share), total, most)
    splits = []
    for cell in sorted(np.random.default_rng(0).choice(total, wanted, replace=False).tolist()):
        at = int(ends.searchsorted(cell, "right"))
        splits.append(_part(files[at], cell - int(ends[at]) + cells[at], cells[at]))
    scale = sum(file.size for file in files) / sum(split.end - split.start for split in splits)
    return [_Probe(split, (split.end - split.start) * scale) for split in splits]


def _part(file: InputFile, index: int, parts: int) -> FileRange:
    return FileRange(file, file.size * index // parts, file.size * (index + 1) // parts)


def _visits(files: Sequence[InputFile], share: float) -> list[_Probe]:
    """The heads of files chosen by size. A table has a head in each of its parts."""
    ends = np.cumsum([file.size for file in files])
    step = int(ends[-1]) / _VISITS
    weights = {file: float(file.size) for file in files}
    if len(files) > _VISITS:
        hits = Counter(ends.searchsorted((np.arange(_VISITS) + 0.5) * step, "right").tolist())
        weights = {files[at]: count * step for at, count in hits.items()}
    probes = []
    for file, weight in weights.items():
        text = _likely_text(file)
        quota = share * text * weight / file.size
        stride = min(math.ceil(text / quota), _SKIM[file.codec])
        probes.append(_Probe(_part(file, 0, 1), weight, quota, stride, math.ceil(weight / step)))
    return probes


def _read(options: ReadOptions, storage: Storage, window: int, probe: _Probe) -> _Reading:
    split, tally = probe.split, Tally()
    file = split.file
    groups, rows = _table_shape(file, storage) if probe.quota < math.inf else (0, 0)
    parts = min(probe.parts, groups)
    splits = [_part(file, index, parts) for index in range(parts)] or [split]
    windows: list[pa.StringArray] = []
    used, whole = float(split.end - split.start), True
    for split in splits:
        kept = seen = 0
        with opened_for(split, storage) as opened:
            for batch in read_opened(opened, split, options, tally):
                for documents in _windows(batch.column(0), window):
                    if seen % probe.stride == 0:
                        # A copy, so that the rest of the batch is let go.
                        windows.append(documents.take(to_column(np.arange(len(documents)))))
                        kept += _size(documents)
                    seen += 1
                # A compressed table is unpacked whole, so its file tells nothing of how far we are.
                if kept >= probe.quota / len(splits) and not (file.codec and _is_table(file)):
                    used, whole = opened.tell(), False
                    break
    if rows:
        used = file.size * (tally.documents + tally.skipped) / rows
    return _Reading(windows, tally.bytes / used, not whole and len(splits) == 1, tally)


def _is_table(file: InputFile) -> bool:
    return file.format in ("parquet", "arrow")


def _table_shape(file: InputFile, storage: Storage) -> tuple[int, int]:
    """The groups of rows and the rows that a table's index lists, or zeros if it has none."""
    if file.codec or not _is_table(file):
        return 0, 0
    from pyarrow import dataset, parquet

    # An Arrow stream has no index. If the file is damaged, the reader will say so.
    with suppress(OSError, pa.ArrowException), open_file(file.location, storage) as opened:
        if file.format == "parquet":
            footer = parquet.read_metadata(opened)
            return footer.num_row_groups, footer.num_rows
        batches = pa.ipc.open_file(opened).num_record_batches
        return batches, dataset.IpcFileFormat().make_fragment(opened).count_rows()
    return 0, 0


def _windows(documents: pa.StringArray, window: int) -> Iterator[pa.StringArray]:
    offsets = offsets_of(documents)
    marks = np.linspace(offsets[0], offsets[-1], max(round(_size(documents) / window), 1) + 1)
    cuts = np.unique([*offsets.searchsorted(marks[:-1]), len(documents)]).tolist()
    return (documents[start:end] for start, end in pairwise(cuts))
