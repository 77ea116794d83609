"""BPE on an NVIDIA GPU. Only `encoder` can be imported without the `gpu` extra."""
