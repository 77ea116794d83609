"""A folder that one run at a time works in, and that its tasks write their files to."""

import fcntl
import re
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeVar

from bpe_spark.errors import BpeSparkError
from bpe_spark.storage.files import Storage, is_remote, write_error
from bpe_spark.storage.records import fingerprint

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_OWNER, _LOCK = "bpe-spark.owner", "bpe-spark.lock"
_PARALLEL_REQUESTS = 16
_OURS = re.compile(
    r"\.?(words|merges|scratch|tokens|done)-[0-9a-f]{32}\.[^/]*"
    r"|\.(bpe-spark|plan)\.[^/]*\.draft"
)


class TakenOverError(BpeSparkError):
    """The folder is no longer this run's."""


@dataclass(frozen=True)
class Workspace:
    """Each file has a name of its own, so no retried or duplicate task can spoil another's."""

    storage: Storage
    folder: str
    owner: str
    home: str
    """The folder in the output that marks it as this run's. Without --work-dir it is `folder`."""
    tasks_publish: bool = False
    """Whether tasks write to the output too."""
    deleter: Callable[[Sequence[str]], None] | None = field(default=None, compare=False)
    """The driver's way to have tasks share in removing files."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"deleter": None}

    def new_location(self, kind: str, extension: str) -> str:
        return f"{self.folder}/{kind}-{uuid.uuid4().hex}.{extension}"

    @property
    def output(self) -> str:
        """Where the result goes."""
        return self.home.rpartition("/")[0]

    @property
    def parent(self) -> str:
        """The folder that it is in: the output, or the output's share of --work-dir."""
        return self.folder.rpartition("/")[0]

    @property
    def beacons(self) -> str:
        """Where tasks say how far they are."""
        return f"{self.folder}/bpe-spark.progress"

    def check_owner(self) -> None:
        """Object stores have no locks, so the later run takes over and the earlier one stops."""
        for folder in dict.fromkeys([self.home, self.folder]):
            if not self.owns(folder):
                raise TakenOverError(
                    f"another run has taken over {folder}, or it was removed, so this run stops. "
                    "Give each run its own --output."
                )

    def check_shared(self) -> None:
        """For a task. If a folder is no longer the driver's either, the driver says that."""
        flags = {self.folder: "--output" if self.folder == self.home else "--work-dir"}
        if self.tasks_publish:
            flags[self.home] = "--output"
        for folder, flag in flags.items():
            if not self.owns(folder):
                raise BpeSparkError(
                    f"the executors do not see the driver's {folder}. Put {flag} "
                    "on storage that every machine shares: NFS, HDFS or an object store."
                )

    def owns(self, folder: str) -> bool:
        try:
            owner = self.storage.read(f"{folder}/{_OWNER}")
        except (FileNotFoundError, PermissionError):
            return False
        return bool(owner.to_pybytes() == self.owner.encode())

    def scratch_files(self) -> list[str]:
        """The locations of the files that runs of ours have named here."""
        names = filter(_OURS.fullmatch, self.storage.listing(self.folder))
        return [f"{self.folder}/{name}" for name in names]

    def sweep(self, keep: Collection[str] = ()) -> None:
        """Remove the files that we named, except the locations in `keep`."""
        self.check_owner()
        self.delete(set(self.scratch_files()).difference(keep))

    def delete(self, locations: Iterable[str]) -> None:
        if self.deleter:
            self.deleter(list(locations))
        else:
            delete_each(self.storage, list(locations))


def delete_each(storage: Storage, locations: Sequence[str]) -> None:
    if locations:
        map_requests(locations[0], storage.delete, locations)


def map_requests(
    place: str, request: Callable[[_Item], _Result], items: Iterable[_Item]
) -> list[_Result]:
    """`request` of each item: many at a time, if each would wait for a remote `place`."""
    if not is_remote(place):
        return list(map(request, items))
    with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
        return list(pool.map(request, items))


@contextmanager
def claim(storage: Storage, home: str, work_dir: str | None = None) -> Iterator[Workspace]:
    """Work in `home`, a folder in the output, or else in the output's share of `work_dir`.

    Both are claimed, and are removed afterwards if nothing is left in them.
    """
    output, _, name = home.rpartition("/")
    share = work_dir and _share_of(work_dir, output)
    workspace = Workspace(storage, f"{share}/{name}" if share else home, uuid.uuid4().hex, home)
    with ExitStack() as stack:
        if share and not is_remote(share):
            stack.callback(_remove_if_empty, Path(share))
        for folder in dict.fromkeys([home, workspace.folder]):
            try:
                if not is_remote(folder):
                    stack.enter_context(_locked(Path(folder)))
                storage.write(f"{folder}/{_OWNER}", workspace.owner.encode())
            except OSError as error:
                raise write_error(folder, error) from None
            stack.callback(_release, workspace, folder)
        storage.delete_folder(workspace.beacons)
        try:
            yield workspace
        except (BpeSparkError, OSError):
            # The run that takes over removes our files, which is then the cause to name.
            with suppress(OSError):
                workspace.check_owner()
            raise


def _share_of(work_dir: str, output: str) -> str | None:
    """A folder named after the output, so that runs with other outputs can share `work_dir`."""
    place, whole = _plain(output), _plain(work_dir)
    if whole == place:
        return None
    if whole.startswith(f"{place}/"):
        raise BpeSparkError(
            f"--work-dir {work_dir} is inside --output, where its files would be read as part of "
            "the result. Name a folder outside it, or leave --work-dir out."
        )
    # Readers of tables pass over a name that starts with an underscore.
    return f"{work_dir}/_bpe-spark-{fingerprint(place)[:16]}"


def _plain(location: str) -> str:
    """The same through links, `..`, or another scheme of its store."""
    return location.partition("://")[2] or str(Path(location).resolve())


def _release(workspace: Workspace, folder: str) -> None:
    with suppress(BpeSparkError, OSError):
        if workspace.owns(folder):
            workspace.storage.delete(f"{folder}/{_OWNER}")


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """On a local disk, a second run is refused until this process ends."""
    new_parents = list(takewhile(lambda parent: not parent.exists(), folder.parents))
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / _LOCK).open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BpeSparkError(
                f"another run is working in {folder}. Wait for it, or use another --output."
            ) from None
        except OSError:
            pass  # Some network file systems have no locks; the owner's name still guards.
        try:
            yield
        finally:
            with suppress(OSError):
                (folder / _LOCK).unlink()
                lock.close()  # NFS keeps a file that is open under another name.
                for made in (folder, *new_parents):
                    made.rmdir()  # It goes only if it is empty.
