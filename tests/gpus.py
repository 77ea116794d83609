"""Run GPU kernels where there is no GPU: on numba's simulator, or as far as their PTX.

python gpus.py LAUNCHES compiles a pickled list of kernels' names and arguments.
"""

import importlib
import pickle
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np

HAS_GPU = Path("/dev/nvidiactl").exists()
A100 = (8, 0)


class Watched:
    """A kernel's array, which fails on what the simulator lets pass and a GPU would not."""

    def __init__(self, array):
        self._array, self._readers, self._writers = array, {}, {}

    def __len__(self):
        return len(self._array)

    def __getitem__(self, index):
        self._note(index, self._readers)
        assert self._writers.get(index, set()) <= {threading.current_thread()}, "a race"
        return self._array[index]

    def __setitem__(self, index, value):
        self._note(index, self._writers)
        assert len(self._writers[index] | self._readers.get(index, set())) == 1, "a race"
        self._array[index] = value

    def _note(self, index, threads):
        assert index >= 0, "a negative index"
        threads.setdefault(index, set()).add(threading.current_thread())


def each_array(change, value):
    """`value`, which may be tuples of a kernel's arguments, with each device array changed."""
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(each_array(change, each) for each in value)
    assert not isinstance(value, np.ndarray), "a launch would copy this array each time"
    return change(value) if hasattr(value, "copy_to_host") else value


def watched(arguments):
    """Counters, which have one cell and are changed by atomic operations, are left as they are."""
    return each_array(lambda array: array if array.dtype == np.int32 else Watched(array), arguments)


def samples(arguments):
    """Arguments of the same types that can be pickled."""
    return each_array(lambda array: np.zeros((2,) * array.ndim, array.dtype), arguments)


def ptx_of(launches):
    """The PTX of each kernel, for each set of types that it was launched with."""
    import numba
    from numba import cuda
    from numba.cuda import dispatcher

    if not HAS_GPU:  # numba asks the GPU what to compile a device function for.
        dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=A100)
    for module, name, types in {(m, n, tuple(map(numba.typeof, each))) for m, n, each in launches}:
        kernel = getattr(importlib.import_module(module), name)
        yield name, cuda.compile_ptx(kernel.py_func, types, cc=A100)[0]


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_bytes(pickle.dumps(list(ptx_of(pickle.loads(path.read_bytes())))))
