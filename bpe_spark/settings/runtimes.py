"""The requests of `check` and `gguf`, which take a tokenizer to where its model runs."""

from dataclasses import dataclass, field
from os import PathLike
from typing import Annotated

from bpe_spark.settings.checks import require
from bpe_spark.settings.option import Option
from bpe_spark.settings.requests import Request


@dataclass(frozen=True, kw_only=True)
class FolderRequest(Request):
    """Of a command that tries a folder's tokenizer on texts of its own, and on the user's."""

    folder: str | PathLike[str] = field(kw_only=False)
    text_file: str | PathLike[str] | None = field(default=None, kw_only=False)


@dataclass(frozen=True, kw_only=True)
class CheckRequest(FolderRequest):
    """Check that each installed library gives the ids of DIR's tokenizer.json.

    They are tried on the lines of TEXT_FILE, on built-in texts, and on the text of each token.
    """


@dataclass(frozen=True, kw_only=True)
class GgufRequest(FolderRequest):
    """Convert the model in DIR for llama.cpp, with DIR's tokenizer.

    The file is kept only if llama-tokenize gives the tokenizer's ids on TEXT_FILE, on built-in
    texts, and on the text of each token.
    """

    output: Annotated[
        str | PathLike[str], Option("The file to write.", "FILE", flags="--output -o")
    ]
    converter: Annotated[
        str | PathLike[str],
        Option("llama.cpp's convert_hf_to_gguf.py, or the folder that has it.", "PATH"),
    ]
    converter_python: Annotated[
        str | PathLike[str] | None,
        Option("The Python that has the converter's requirements.", "PROGRAM", unset="this one"),
    ] = None
    llama_tokenize: Annotated[
        str | PathLike[str],
        Option("The llama-tokenize of the llama.cpp that will run it.", "PROGRAM"),
    ] = "llama-tokenize"
    outtype: Annotated[
        str | None, Option("Of the weights, such as f16 or q8_0.", "TYPE", unset="the converter's")
    ] = None
    vocab_only: Annotated[bool, Option("Leave the weights out. Only config.json is needed.")] = (
        False
    )
    assume_normalized: Annotated[
        bool, Option("Prompts will be normalised beforehand, since llama.cpp does not do it.")
    ] = False
    overwrite: Annotated[bool, Option("Replace the file that is there.")] = False
    quiet: Annotated[bool, Option("Print only errors.")] = False

    def __post_init__(self) -> None:
        require(self.output != "", "output", self.output, "the name of a file")
