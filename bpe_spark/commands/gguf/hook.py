"""Run llama.cpp's converter, with a given vocabulary in place of the one that it would work out.

    python hook.py VOCABULARY.json convert_hf_to_gguf.py ARGUMENTS...

The converter knows a split only by a hash of ids, so it refuses every new vocabulary, and it has
no option for that. This runs in the converter's own Python, so it imports nothing of ours.
"""

import json
import sys
from importlib import import_module
from pathlib import Path
from typing import Any


def write_vocabulary(model: Any, vocabulary: dict[str, Any]) -> None:
    import gguf

    writer, tokens = model.gguf_writer, vocabulary["tokens"]
    rows = model.hparams.get("vocab_size") or len(tokens)
    if rows < len(tokens):
        sys.exit(f"config.json has a vocab_size of {rows:,}, for {len(tokens):,} tokens")
    tokens = [
        token or (f"[PAD{id_}]", 0.0, "UNUSED")
        for id_, token in enumerate(tokens + [None] * (rows - len(tokens)))
    ]
    names, scores, kinds = zip(*tokens, strict=True)
    writer.add_tokenizer_model(vocabulary["model"])
    writer.add_tokenizer_pre(vocabulary["split"])
    writer.add_token_list(names)
    writer.add_token_types([gguf.TokenType[kind] for kind in kinds])
    if vocabulary["model"] == "gpt2":
        writer.add_token_merges(vocabulary["merges"])
    else:
        writer.add_token_scores(scores)
    writer.add_add_space_prefix(vocabulary["prefix_space"])
    special = gguf.SpecialVocab(model.dir_model, n_vocab=rows)  # Roles and chat templates.
    special.special_token_ids |= vocabulary["role_ids"]
    special.add_special_token |= vocabulary["adds"]
    special.add_to_gguf(writer)


def main() -> None:
    vocabulary, script = json.loads(Path(sys.argv[1]).read_bytes()), Path(sys.argv[2])
    sys.argv, sys.path[0] = sys.argv[2:], str(script.parent)
    converter = import_module(script.stem)
    prepare_metadata = converter.ModelBase.prepare_metadata

    def prepare_with_our_vocabulary(model: Any, *arguments: Any, **keywords: Any) -> None:
        """Each architecture has its own `set_vocab`, which is called just after this."""
        model.set_vocab = lambda: write_vocabulary(model, vocabulary)
        prepare_metadata(model, *arguments, **keywords)

    converter.ModelBase.prepare_metadata = prepare_with_our_vocabulary
    converter.main()


if __name__ == "__main__":
    main()
