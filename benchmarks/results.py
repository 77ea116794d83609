"""Read what a run wrote, so that it can be compared with another's."""

import hashlib
import json
from pathlib import Path

DECODED = "decoded.txt"


def result_in(folder: Path) -> list | None:
    """The merges or the vocabulary; the size of the counts; the number of tokens; or the text."""

    def read(name: str) -> dict:
        return json.loads((folder / name).read_bytes()) if (folder / name).exists() else {}

    if (folder / DECODED).exists():
        with (folder / DECODED).open("rb") as text:
            return [hashlib.file_digest(text, "sha256").digest()]
    if model := read("tokenizer.json").get("model"):
        return model.get("merges") or list(model["vocab"])
    if counts := read("_counts.json"):
        return [counts["words"], sum(file["mass"] for file in counts["files"])]
    if evaluation := read("evaluation.json"):
        return [evaluation["total"]["results"][0]["tokens"]]
    if manifest := read("_manifest.json"):
        return [manifest["tokens"]]
    tokens = sum(path.stat().st_size // 2 for path in folder.glob("*.ds"))
    return [tokens] if tokens else None


def driver_share(folder: Path) -> str | None:
    """How much of a training run no job was running for, the engine's start aside."""
    if not (folder / "run.json").exists():
        return None
    run = json.loads((folder / "run.json").read_bytes())
    seconds = run["seconds"] - run["start_seconds"]
    return f"{1 - run['job_seconds'] / seconds:.0%} of {seconds:.1f} s on the driver"
