"""Run code under `tokenizers` 1.x or `transformers` 4, which cannot be beside `transformers` 5."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

TOKENIZERS_1 = Path(sys.prefix, "tokenizers-1")
TRANSFORMERS_4 = Path(sys.prefix, "transformers-4")


def under_tokenizers_1(code, argument):
    """Run `code` with `argument` defined, and return what it leaves in `result`. Both are JSON."""
    return _under(TOKENIZERS_1, "tokenizers", 1, code, argument)


def _under(folder, library, generation, code, argument):
    if not folder.is_dir():
        pytest.skip(f"{library} {generation}.x is not set up: run the tests with ./run test")
    script = (
        f"import json, sys, {library}\n"
        f"assert {library}.__version__.startswith('{generation}.')\n"
        f"argument = json.load(sys.stdin)\n{code}\njson.dump(result, sys.stdout)"
    )
    path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    done = subprocess.run(
        [sys.executable, "-c", script],
        input=json.dumps(argument),
        env=os.environ | {"PYTHONPATH": path, "USE_TORCH": "0"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def ids_in_tokenizers_1(file, texts, add_special_tokens=False):
    code = (
        "file, texts, special = argument\n"
        "compiled = tokenizers.Tokenizer.from_file(file).compile()\n"
        "result = [list(compiled.encode(t, add_special_tokens=special).ids) for t in texts]"
    )
    return under_tokenizers_1(code, [str(file), texts, add_special_tokens])


_DESCRIBE = """
result = []
for folder in argument["folders"]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    chat = [{"role": "user", "content": "a"}]
    roles = ("bos", "eos", "unk", "pad", "mask", "cls", "sep")
    result.append({
        "encoded": dict(tokenizer(argument["texts"])),
        "pair": tokenizer("a", "b")["input_ids"],
        "roles": {role: getattr(tokenizer, role + "_token_id") for role in roles},
        "special_ids": sorted(tokenizer.all_special_ids),
        "added": tokenizer.get_added_vocab(),
        "chat": tokenizer.chat_template and tokenizer.apply_chat_template(chat, tokenize=False),
        "templates": tokenizer.chat_template,
        "settings": [tokenizer.padding_side, str(tokenizer.model_max_length)],
    })
"""


def in_both_transformers(folders, texts):
    """What `AutoTokenizer` makes of each folder: a list from `transformers` 4, and one from 5."""
    import transformers

    argument = {"folders": list(map(str, folders)), "texts": texts}
    newer = {"argument": argument, "transformers": transformers}
    exec(_DESCRIBE, newer)
    return _under(TRANSFORMERS_4, "transformers", 4, _DESCRIBE, argument), newer["result"]
