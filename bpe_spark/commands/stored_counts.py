"""Training from stored counts: the settings that they bring, and those that they rule out."""

from collections.abc import Sequence
from dataclasses import asdict, fields, replace

from bpe_spark.errors import BpeSparkError
from bpe_spark.models.model import Model
from bpe_spark.progress import Progress
from bpe_spark.settings.checks import flag
from bpe_spark.settings.requests import WordsRequest
from bpe_spark.settings.text import TextOptions
from bpe_spark.settings.training import TrainOptions
from bpe_spark.stages.sources import Source
from bpe_spark.tokenizer.sentencepiece_style import SAVED_PATTERN, splits_by

_LISTS_OF_TOKENS = ("special_tokens", "take_space", "take_space_after", "single_word", "normalized")


def with_settings_of_counts(request: WordsRequest, sources: Sequence[Source]) -> TextOptions:
    """Options that were not given are those that the first stored counts were made with."""
    stored = next((source.stored for source in sources if source.stored), None)
    given = request.text
    if not stored:
        return given
    changed = {f.name: getattr(given, f.name) for f in fields(given) if getattr(given, f.name)}
    if "model" not in request.given:
        del changed["model"]
    for name in changed.keys() & {"special_tokens", "user_tokens"}:
        changed[name] = [*getattr(given, name), *getattr(stored.text, name)]
    return replace(stored.text, **changed)


def check_counts(
    sources: Sequence[Source],
    text: TextOptions,
    model: Model,
    options: TrainOptions,
    progress: Progress,
) -> None:
    if options.superword_from and any(source.is_counts for source in sources):
        raise BpeSparkError("--superword-from counts the text again, so it cannot use --counts.")
    for stored in (source.stored for source in sources if source.stored):
        for origin in ("base", "like"):
            if stored.record["settings"].get(origin) and not options.parent:
                raise BpeSparkError(
                    f"{stored.folder} was counted with {flag(origin)}. Give the same one here."
                )
        made, wanted = asdict(stored.split), asdict(model.split)
        if len(sources) == 1 and set(made["special_tokens"]) < set(wanted["special_tokens"]):
            progress.say("special tokens that are new since the count were not cut out of its text")
            made |= {name: wanted[name] for name in _LISTS_OF_TOKENS}
        for name in stored.record["split"]:  # Those of 0.1.0 have fewer.
            value = made[name]
            listed = name in _LISTS_OF_TOKENS
            if set(value) != set(wanted[name]) if listed else value != wanted[name]:
                option = flag({"take_space": "mask_token"}.get(name, name).removesuffix("s"))
                if name == "patterns" and stored.text.digits != text.digits:
                    option = "--digits"
                if stored.text.model != text.model:
                    option = "--model"
                way_out = "Count again with the same settings"
                if options.parent:
                    option = f"split than that of {options.parent}"
                    way_out = _way_to_parents_split(model)
                raise BpeSparkError(
                    f"{stored.folder} was counted with another {option}, and counts of different "
                    f"splits cannot be mixed. {way_out}."
                )


def _way_to_parents_split(model: Model) -> str:
    """`count` cuts the words of training, and some tokenizers' own split is coarser than that."""
    parent = model.parent
    if not parent or not parent.split.splits_text or splits_by(model.blank, SAVED_PATTERN):
        return "Give the text itself in their place"
    origin = "--base" if model.options.base or parent.has_marks else "--like"
    return f"Give `count` that tokenizer as {origin}, or give the text here"
