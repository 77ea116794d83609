"""Files and object stores, our records, checkpoints, and the owner of an output folder."""
