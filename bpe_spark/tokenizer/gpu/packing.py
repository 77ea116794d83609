"""Close the gaps in an array of uint32: count what each chunk holds, and then move it."""

from numba import cuda

from bpe_spark.kernels.jit import int64
from bpe_spark.tokenizer.gpu.device import CHUNK, GONE, DeviceArray, device_helper, device_kernel


@device_helper
def _held(cells: DeviceArray, start: int, end: int) -> int:
    count = 0
    for at in range(start, end):
        count += cells[at] != GONE
    return count


@device_kernel
def count_chunks(chunks: int, cells: DeviceArray, size: int, counts: DeviceArray) -> None:
    for chunk in range(cuda.grid(1), chunks, cuda.gridsize(1)):
        counts[chunk] = _held(cells, chunk * CHUNK, min(chunk * CHUNK + CHUNK, size))


@device_kernel
def pack(
    chunks: int, cells: DeviceArray, size: int, offsets: DeviceArray, packed: DeviceArray
) -> None:
    """`offsets` says where each chunk's values go."""
    for chunk in range(cuda.grid(1), chunks, cuda.gridsize(1)):
        to = int64(offsets[chunk])
        for at in range(chunk * CHUNK, min(chunk * CHUNK + CHUNK, size)):
            if cells[at] != GONE:
                packed[to] = cells[at]
                to += 1


@device_kernel
def move_places(count: int, cells: DeviceArray, offsets: DeviceArray, places: DeviceArray) -> None:
    """Turn each of `places` among the `cells` into its place among the packed values."""
    for index in range(cuda.grid(1), count, cuda.gridsize(1)):
        at = int64(places[index])
        places[index] = offsets[at // CHUNK] + _held(cells, at - at % CHUNK, at)
