"""WordPiece as `tokenizer.json` holds it, with BERT's normaliser and split."""

from bpe_spark.storage.records import Json
from bpe_spark.text.bert import MAX_CHARACTERS
from bpe_spark.text.splitter import SplitSettings
from bpe_spark.tokenizer.tokenizer_json import in_turn, skeleton, split_step

PREFIX = "##"
"""Marks a token that continues a word. "#" is punctuation, so no word's own text begins so."""


def untrained(split: SplitSettings, unknown: str) -> Json:
    """A file with only the special tokens."""
    model = {
        "type": "WordPiece",
        "unk_token": unknown,
        "continuing_subword_prefix": PREFIX,
        "max_input_chars_per_word": MAX_CHARACTERS,
        "vocab": {name: id_ for id_, name in enumerate(split.special_tokens)},
    }
    # The decoder's cleanup would also turn "do not" into "don't".
    decoder = {"type": "WordPiece", "prefix": PREFIX, "cleanup": False}
    digits = map(split_step, split.patterns[:-1])  # The last pattern is BERT's own.
    return skeleton(split, in_turn([{"type": "BertPreTokenizer"}, *digits]), decoder, model)


def bert_config(split: SplitSettings, template: str) -> Json:
    """BERT's own tokenizer classes rebuild the normaliser, and lowercase unless told not to."""
    config: Json = {"do_lower_case": split.lowercase, "strip_accents": split.strip_accents}
    if template == "bert":
        config["model_input_names"] = ["input_ids", "token_type_ids", "attention_mask"]
    return config
