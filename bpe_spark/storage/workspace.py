"""A folder that one run at a time works in, and that its tasks write their files to."""

import fcntl
import re
import uuid
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from bpe_spark.errors import BpeSparkError
from bpe_spark.storage.files import Storage, write_error

_OWNER = "bpe-spark.owner"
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

    def sweep(self, keep: Collection[str] = ()) -> None:
        """Remove the files that we named, except the locations in `keep`."""
        self.check_owner()
        names = filter(_OURS.fullmatch, self.storage.listing(self.folder))
        self.delete({f"{self.folder}/{name}" for name in names}.difference(keep))

    def delete(self, locations: Iterable[str]) -> None:
        with ThreadPoolExecutor(16 if "://" in self.folder else 1) as pool:
            list(pool.map(self.storage.delete, locations))


@contextmanager
def claim(storage: Storage, folder: str) -> Iterator[Workspace]:
    """Work in `folder`. On a local disk, a second run is refused until this process ends."""
    workspace = Workspace(storage, folder, uuid.uuid4().hex)
    with ExitStack() as stack:
        try:
            if "://" not in folder:
                Path(folder).mkdir(parents=True, exist_ok=True)
                lock = stack.enter_context(Path(folder, "bpe-spark.lock").open("a"))
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    raise BpeSparkError(
                        f"another run is working in {folder}. Wait for it, or use another --output."
                    ) from None
                except OSError:
                    pass  # Some network file systems have no locks; the owner's name still guards.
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
