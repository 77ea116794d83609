"""The `gguf` command: run llama.cpp's converter, and keep its file if that tokenizes as we do."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory

from bpe_spark.commands.calls import python_call
from bpe_spark.commands.check import texts
from bpe_spark.commands.gguf import hook
from bpe_spark.commands.gguf.vocabulary import vocabulary_of, without_normalizing
from bpe_spark.engine.pool.machine import worker_count
from bpe_spark.errors import BpeSparkError
from bpe_spark.progress import Progress, amount
from bpe_spark.settings.runtimes import GgufRequest
from bpe_spark.storage.files import Storage
from bpe_spark.storage.records import Json
from bpe_spark.tokenizer.exports import Inexpressible
from bpe_spark.tokenizer.folder import MODEL_CONFIG
from bpe_spark.tokenizer.libraries import template_ids
from bpe_spark.tokenizer.sentencepiece_style import name_of
from bpe_spark.tokenizer.tokenizer import Tokenizer
from bpe_spark.tokenizer.user_tokens import user_tokens_of

_CONVERTER = "convert_hf_to_gguf.py"
_PROMPT_LENGTH = 200_000  # llama.cpp takes time by the square of the added tokens in a prompt.
_LLAMA_TOKENIZE_BYTES = 512 << 20  # Ample for one run, with the largest vocabularies.
_NEW_LETTER = "\U00010d50"  # Of the Garay script.
_LONG_S = "\u017f"  # The "'s" of a pattern that ignores case matches it, but not in llama.cpp.


def run(request: GgufRequest) -> Path:
    """Convert the model in `folder` for llama.cpp, with that folder's tokenizer. Returns `output`.

    The file is kept only if llama-tokenize gives the tokenizer's ids on `text_file`, on built-in
    texts, and on the text of each token.
    """
    folder, output, progress = Path(request.folder), Path(request.output), Progress(request.quiet)
    if not (folder / MODEL_CONFIG).is_file():
        raise BpeSparkError(
            f"{request.folder} is not a local folder with a {MODEL_CONFIG}. "
            "Save the model and its tokenizer into one folder."
        )
    _check_output(output, request.overwrite)
    tokenizer, vocabulary = _as_llama_runs_it(request)
    converter = _converter(request)
    program = _program(request.llama_tokenize, "Install llama.cpp, or give --llama-tokenize.")
    given, each_token = texts.read(request.text_file, Storage()), texts.of_each_token(tokenizer)
    own = "".join(texts.of_tokenizer(tokenizer, each_token))
    tried = [*_prompts(given), *_prompts(own), texts.SPACED]
    output.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=f".{output.name}.", dir=output.parent) as scratch:
        progress.say(f"converting {folder}")
        draft = _convert(request, converter, vocabulary, Path(scratch))
        _verify(program, draft, tokenizer, tried)
        _warn_of_rare_texts(program, draft, tokenizer, each_token, progress)
        _check_output(output, request.overwrite)
        draft.replace(output)
    size = amount(sum(len(text.encode()) for text in tried))
    progress.say(f"wrote {output}: llama-tokenize gives the same ids on {size} of text")
    return output


gguf = python_call("gguf", GgufRequest, run)


def _prompts(text: str) -> list[str]:
    return [text[at : at + _PROMPT_LENGTH] for at in range(0, len(text), _PROMPT_LENGTH)]


def _check_output(output: Path, overwrite: bool) -> None:
    if not output.exists():
        return
    if output.is_dir() or output.suffix != ".gguf":
        raise BpeSparkError(f"{output} exists, and is not a .gguf file. Give another --output.")
    if not overwrite:
        raise BpeSparkError(f"{output} exists. Give another --output, or --overwrite.")


def _as_llama_runs_it(request: GgufRequest) -> tuple[Tokenizer, Json]:
    """The tokenizer whose ids llama.cpp must give, and its vocabulary for the converter."""
    saved = Tokenizer.load(request.folder)
    spec = without_normalizing(saved.spec)
    problem = f"llama.cpp would give other ids than the tokenizer in {request.folder}, because"
    try:
        vocabulary = vocabulary_of(spec)
    except Inexpressible as reason:
        raise BpeSparkError(f"{problem} {reason}.") from None
    if spec is not saved.spec and not request.assume_normalized:
        raise BpeSparkError(
            f"{problem} it does not normalise text. If you will normalise each prompt yourself, "
            "give --assume-normalized."
        )
    return saved if spec is saved.spec else Tokenizer(spec), vocabulary


def _program(name: object, way_out: str) -> str:
    if not (found := shutil.which(str(name))):
        raise BpeSparkError(f"there is no program named {name}. {way_out}")
    return found


def _converter(request: GgufRequest) -> tuple[str, Path]:
    """The Python, and the script."""
    script = Path(request.converter).absolute()
    script = script / _CONVERTER if script.is_dir() else script
    if not script.is_file():
        raise BpeSparkError(f"{script} does not exist. Give llama.cpp's source as --converter.")
    return _program(request.converter_python or sys.executable, "Mend --converter-python."), script


def _convert(
    request: GgufRequest, converter: tuple[str, Path], vocabulary: Json, scratch: Path
) -> Path:
    (python, script), draft, given = converter, scratch / "draft.gguf", scratch / "vocabulary.json"
    given.write_text(json.dumps(vocabulary), "ascii")
    command = [python, hook.__file__, given, script, Path(request.folder).absolute()]
    command += ["--outfile", draft, *(["--outtype", request.outtype] if request.outtype else [])]
    _output_of("llama.cpp's converter", command + ["--vocab-only"] * request.vocab_only)
    if not draft.is_file():
        raise BpeSparkError(f"{script} wrote no file. Is it llama.cpp's {_CONVERTER}?")
    return draft


def _verify(program: str, draft: Path, tokenizer: Tokenizer, tried: list[str]) -> None:
    def compare(text: str, ours: list[int], theirs: list[int]) -> None:
        if theirs != ours:
            difference = texts.difference(tokenizer, text, ours, theirs)
            raise BpeSparkError(
                f"llama-tokenize gives other ids for {difference}. "
                "So no GGUF was written. Try a newer llama.cpp, or train with another --pattern."
            )

    runs = ThreadPoolExecutor(worker_count(_LLAMA_TOKENIZE_BYTES))
    try:
        found = runs.map(lambda text: _llama_ids(program, draft, text, "--no-bos"), tried)
        for text, theirs in zip(tried, found, strict=True):
            compare(text, tokenizer.encode(text), theirs)
    finally:
        runs.shutdown(cancel_futures=True)
    # llama-tokenize adds the template's tokens only if one of them is a BOS.
    before, after = template_ids(tokenizer.spec)
    ours = before + tokenizer.encode("a") + (after if before else [])
    compare("a", ours, _llama_ids(program, draft, "a"))


def _warn_of_rare_texts(
    program: str, draft: Path, tokenizer: Tokenizer, each_token: list[str], progress: Progress
) -> None:
    """No GGUF can mend these, and to refuse them would be to refuse nearly every tokenizer."""
    for kind, text in _rare_texts(tokenizer, each_token).items():
        if text and _llama_ids(program, draft, text, "--no-bos") != tokenizer.encode(text):
            progress.warn(f"llama.cpp gives other ids for {kind}. Keep those out of prompts.")


def _rare_texts(tokenizer: Tokenizer, each_token: list[str]) -> dict[str, str]:
    """By what each holds that llama.cpp may read otherwise."""
    initials = {text[:1] for text in each_token}
    spaced = [token for token in user_tokens_of(tokenizer.spec) if " " in token]
    return {
        "letters that are new in Unicode 16": f"{_NEW_LETTER}'s ({_NEW_LETTER}.)\n{_NEW_LETTER}.\n",
        f"'{_LONG_S} inside a word": " ".join(f"a'{_LONG_S}{each}" for each in sorted(initials)),
        "user tokens with a ▁ in place of a space": "a".join(map(name_of, spaced)),
    }


def _llama_ids(program: str, draft: Path, text: str, *options: str) -> list[int]:
    with NamedTemporaryFile(dir=draft.parent) as prompt:
        Path(prompt.name).write_bytes(text.encode())
        command = [program, "--model", draft, "--file", prompt.name, "--ids", "--no-escape"]
        return list(json.loads(_output_of("llama-tokenize", [*command, *options])))


def _output_of(name: str, command: list) -> bytes:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        lines = done.stderr.decode(errors="replace").strip().splitlines() or ["no message"]
        # llama.cpp's programs give the cause first, and Python gives it last.
        cause = next((line for line in lines if "error loading model" in line), lines[-1])
        raise BpeSparkError(f"{name} failed: {cause.strip().rstrip('.')}.")
    return done.stdout
