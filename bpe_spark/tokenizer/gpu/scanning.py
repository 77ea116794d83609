"""Find where words begin, with the scanner's two automata and a thread for each chunk.

Each thread starts from a guessed state. It then starts again from where its neighbour ended, until
no chunk's last state changes. Arrays of states are transposed, so that threads which are side by
side touch cells that are side by side: see `_cell`.
"""

from numba import cuda

from bpe_spark.kernels.jit import int64
from bpe_spark.kernels.points import decoded
from bpe_spark.text.automaton import BEGINS, FIRST_BYTE, ROW
from bpe_spark.tokenizer.gpu.device import (
    CHUNK,
    DeviceArray,
    device_helper,
    device_kernel,
    on_device,
)

_decoded = on_device(decoded)


@device_helper
def _cell(at: int, size: int) -> int:
    """The first bytes of all the chunks come first, then their second bytes, and so on."""
    return at % CHUNK * (size // CHUNK) + at // CHUNK


@device_kernel
def classify(
    size: int, text: DeviceArray, begins: DeviceArray, classes: DeviceArray, symbols: DeviceArray
) -> None:
    """Write each byte's symbol. `classes` has one cell if the automaton reads plain bytes."""
    for at in range(cuda.grid(1), size, cuda.gridsize(1)):
        symbol = int64(text[at])
        if symbol >= 0xC0 and len(classes) > 1:
            symbol = int64(classes[_decoded(text, at)[0]])
        symbols[_cell(at, size)] = symbol + FIRST_BYTE * int64(begins[at])


@device_kernel
def run_automaton(
    chunks: int,
    moves: DeviceArray,
    direction: int,
    again: bool,
    inputs: DeviceArray,
    states: DeviceArray,
    earlier_exits: DeviceArray,
    exits: DeviceArray,
    changed: DeviceArray,
) -> None:
    """Write the state after each input, and in `exits` each chunk's last. `direction` is 1 or -1.

    Run `again`, a chunk starts from its neighbour's earlier exit, and stops once it agrees with the
    `states` that it has. `changed[0]` becomes 1 if one never does.
    """
    first = 0 if direction > 0 else CHUNK - 1
    last = CHUNK - 1 - first
    for chunk in range(cuda.grid(1), chunks, cuda.gridsize(1)):
        neighbour, state, agrees = chunk - direction, int64(0), False
        if again and 0 <= neighbour < chunks:
            state = int64(earlier_exits[neighbour])
        for step in range(CHUNK):
            cell = (first + step * direction) * chunks + chunk
            state = int64(moves[state * ROW + inputs[cell]])
            if again and states[cell] == state:
                agrees = True
                break
            states[cell] = state
        exits[chunk] = states[last * chunks + chunk]
        if again and not agrees:
            cuda.atomic.max(changed, 0, 1)


@device_kernel
def mark_words(size: int, states: DeviceArray, begins: DeviceArray) -> None:
    for at in range(cuda.grid(1), size, cuda.gridsize(1)):
        begins[at] = states[_cell(at, size)] >= BEGINS
