"""A folder that one run at a time works in, and that its tasks write their files to."""

import fcntl
import re
import uuid
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from bpe_spark.errors import BpeSparkError
from bpe_spark.storage.files import Storage, write_error

_OWNER, _LOCK = "bpe-spark.owner", "bpe-spark.lock"
_PARALLEL_REQUESTS = 16
_OURS = re.compile(
    r"\.?(words|merges|scratch|tokens|done)-[0-9a-f]{32}\.[^/]*|\.bpe-spark\.[^/]*\.draft"
)


class TakenOverError(BpeSparkError):
    """The folder is no longer this run's."""


class Workspace(NamedTuple):
    """Each file has a name of its own, so no retried or duplicate task can spoil another's."""

    storage: Storage
    folder: str
    owner: str

    def new_location(self, kind: str, extension: str) -> str:
        return f"{self.folder}/{kind}-{uuid.uuid4().hex}.{extension}"

    @property
    def output(self) -> str:
        """The folder that it is in, where the result goes."""
        return self.folder.rpartition("/")[0]

    @property
    def beacons(self) -> str:
        """Where tasks say how far they are."""
        return f"{self.folder}/bpe-spark.progress"

    def is_ours(self) -> bool:
        try:
            owner = self.storage.read(f"{self.folder}/{_OWNER}")
        except (FileNotFoundError, PermissionError):
            return False
        return bool(owner.to_pybytes() == self.owner.encode())

    def check_owner(self) -> None:
        """Object stores have no locks, so the later run takes over and the earlier one stops."""
        if not self.is_ours():
            raise TakenOverError(
                f"another run has taken over {self.folder}, or it was removed, so this run stops. "
                "Give each run its own --output."
            )

    def scratch_files(self) -> list[str]:
        """The locations of the files that runs of ours have named here."""
        names = filter(_OURS.fullmatch, self.storage.listing(self.folder))
        return [f"{self.folder}/{name}" for name in names]

    def sweep(self, keep: Collection[str] = ()) -> None:
        """Remove the files that we named, except the locations in `keep`."""
        self.check_owner()
        self.delete(set(self.scratch_files()).difference(keep))

    def delete(self, locations: Iterable[str]) -> None:
        delete_each(self.storage, list(locations))


def delete_each(storage: Storage, locations: Sequence[str]) -> None:
    if locations and "://" in locations[0]:
        with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
            list(pool.map(storage.delete, locations))
    else:
        for location in locations:
            storage.delete(location)


@contextmanager
def claim(storage: Storage, folder: str) -> Iterator[Workspace]:
    """Work in `folder`, which is removed afterwards if nothing is left in it."""
    workspace = Workspace(storage, folder, uuid.uuid4().hex)
    with ExitStack() as stack:
        try:
            if "://" not in folder:
                stack.enter_context(_locked(Path(folder)))
            storage.write(f"{folder}/{_OWNER}", workspace.owner.encode())
        except OSError as error:
            raise write_error(folder, error) from None
        storage.delete_folder(workspace.beacons)
        try:
            yield workspace
        except (BpeSparkError, OSError):
            # The run that takes over removes our files, which is then the cause to name.
            with suppress(OSError):
                workspace.check_owner()
            raise
        finally:
            with suppress(BpeSparkError, OSError):
                workspace.check_owner()
                storage.delete(f"{folder}/{_OWNER}")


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
