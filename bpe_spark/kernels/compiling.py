"""Compile each kernel once on a machine, and load it quickly ever after.

numba's own cache runs stale code after a helper in another file changes, fails where the install
and home folders are read-only, and ignores NUMBA_CACHE_DIR for code imported from a zip. So we
give it a private folder for each module, named after all the source that the module imports.

`cached` also uses four things that numba keeps private. Each has a test in tests/test_jit.py,
and pyproject.toml admits no newer numba than those tests have passed on.
"""

import fcntl
import hashlib
import os
import re
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any

import numba
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

from bpe_spark.kernels.cache import cache_folder, note_compiling

CHECK_BOUNDS = os.environ.get("BPE_SPARK_CHECK_BOUNDS") == "1"
"""Whether kernels raise IndexError where they would touch memory outside an array."""
_IMPORT = re.compile(r"^from (bpe_spark[\w.]*) import (\([^)]*|.*)", re.MULTILINE)
_NAME = re.compile(r"\w+")


def cached(function: Callable[..., Any], **options: Any) -> Any:
    """`numba.njit(function, **options)`, with its machine code kept in a folder of ours."""
    # The setting is read while decorating. Put back, it leaves the user's own functions alone.
    theirs = numba.config.CACHE_LOCATOR_CLASSES
    numba.config.CACHE_LOCATOR_CLASSES = f"{__name__}.{Locator.__name__}"
    try:
        dispatcher = numba.njit(function, cache=True, **options)
    finally:
        numba.config.CACHE_LOCATOR_CLASSES = theirs
    _skip_plug_ins(dispatcher)
    _compile_in_one_process(dispatcher)
    return dispatcher


class Locator:
    """Tells numba where to keep a kernel, wherever its source was imported from."""

    def __init__(self, module: str, source: str) -> None:
        self._module = module
        self._py_file = source  # numba names it when it warns that a kernel cannot be kept.

    @classmethod
    def from_function(cls, function: Callable[..., Any], source: str) -> "Locator":
        return cls(function.__module__, source)

    def get_cache_path(self) -> str:
        return str(_folder(self._module))

    def ensure_cache_path(self) -> None:
        _folder(self._module).mkdir(parents=True, exist_ok=True)

    def get_source_stamp(self) -> int:
        return 0  # The folder's name already says which source it is.

    def get_disambiguator(self) -> str:
        return self._module


@cache
def _folder(module: str) -> Path:
    build = f"{sys.version} {numba.__version__} {CHECK_BOUNDS} {_digest(module)}"
    return cache_folder() / f"{module}-{hashlib.sha256(build.encode()).hexdigest()[:16]}"


@cache
def _digest(module: str) -> str:
    """Of a module's source, and of every module of ours that it imports, however indirectly."""
    path = resources.files("bpe_spark").joinpath(*f"{module.replace('.', '/')}.py".split("/")[1:])
    if not path.is_file():
        return ""
    parts = [path.read_text("utf-8")]
    for origin, names in _IMPORT.findall(parts[0]):
        # An origin that is no file is a package, and then the names are modules.
        modules = [origin] if _digest(origin) else [f"{origin}.{n}" for n in _NAME.findall(names)]
        parts += map(_digest, modules)
    return hashlib.sha256("".join(parts).encode()).hexdigest()


def _skip_plug_ins(dispatcher: Any) -> None:
    """numba would first import every plug-in that is installed. Our kernels use none."""
    dispatcher._compilation_chain_init_hook = lambda: None


def _compile_in_one_process(dispatcher: Any) -> None:
    """Workers that lack a kernel wait for the first, and then load what it compiled.

    Those that find it stored take no lock, or they would all load it one after another.
    """
    compile_or_load, function, turn = dispatcher.compile, dispatcher.py_func, ExitStack()

    def load_or_take_turn(signature: Any, context: Any) -> Any:
        if found := _load(dispatcher, signature, context):
            return found
        folder = _folder(function.__module__)
        folder.mkdir(parents=True, exist_ok=True)
        lock = turn.enter_context((folder / f"{function.__name__}.lock").open("w"))
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (found := _load(dispatcher, signature, context)):
            note_compiling()
        return found

    def compile_and_end_turn(signature: Any) -> Any:
        # numba's lock comes first, as when one kernel compiles another, or two threads deadlock.
        with global_compiler_lock, turn:
            return compile_or_load(signature)

    dispatcher._cache.load_overload, dispatcher.compile = load_or_take_turn, compile_and_end_turn


def _load(dispatcher: Any, signature: Any, context: Any) -> Any:
    """numba would first import its whole compiler, in every worker. Loading needs the runtime."""
    rtsys.initialize(context)
    with suppress(OSError, EOFError):
        return dispatcher._cache._load_overload(signature, context)
    return None
