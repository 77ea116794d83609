"""What all models share: where a tokenizer starts from, and how it is finished."""

from abc import ABC, abstractmethod
from importlib import import_module

from bpe_spark.engine.budget import give_back
from bpe_spark.errors import BpeSparkError
from bpe_spark.models.base_ids import base_ids
from bpe_spark.models.compression import bytes_per_token
from bpe_spark.models.parent import Parent
from bpe_spark.models.run import Run
from bpe_spark.progress import series
from bpe_spark.settings.checks import flag
from bpe_spark.settings.text import TextOptions
from bpe_spark.settings.training import MAX_VOCAB_SIZE, TrainOptions, refuse_unusable_options
from bpe_spark.storage.files import Storage
from bpe_spark.storage.records import Json, checksum
from bpe_spark.text.splitter import SplitSettings
from bpe_spark.tokenizer.chat_template import TEMPLATE_FILE, read_chat_template
from bpe_spark.tokenizer.config import config_for, token_of
from bpe_spark.tokenizer.exports import Provenance, file_names
from bpe_spark.tokenizer.tokenizer import Tokenizer
from bpe_spark.tokenizer.tokenizer_json import with_template
from bpe_spark.tokenizer.user_tokens import with_user_tokens
from bpe_spark.tokenizer.vocabulary import needed_ids, restricted, with_special_tokens


class Model(ABC):
    """Building one checks every option that can be checked without the corpus."""

    verb = "trained"
    """What the summary says that it did."""
    split: SplitSettings
    blank: Json
    """The `tokenizer.json` that it starts from: with a base's tokens, or else the added ones."""
    chat_template: bytes | None = None
    """What the file that `--chat-template` names holds."""

    def __init__(self, text: TextOptions, options: TrainOptions, parent: Parent | None) -> None:
        self.text, self.options, self.parent = text, options, parent
        self.kind = parent.model if parent else text.model
        """As `--model` names it."""
        self.sizes = options.sizes
        if parent and options.add_tokens:
            self.sizes = [self.base_size + options.add_tokens]
            if self.sizes[0] > MAX_VOCAB_SIZE:
                raise parent.refusal(f"it would have over {MAX_VOCAB_SIZE:,} tokens")
        self.file_names = file_names(parent.folder if parent else None)
        """The files that its tokenizers may have, and those that would contradict them."""
        if options.chat_template:
            self.file_names.append(TEMPLATE_FILE)

    @property
    def base_size(self) -> int:
        """The ids that a base brings, or 0."""
        return self.parent.size if self.parent and self.options.base else 0

    @property
    def sizes_in_memory(self) -> list[int]:
        """What the driver holds at the end, in tokens. A parent is there, and its tables too."""
        if not self.parent:
            return self.sizes
        return [max(sum(self.sizes), self.parent.size), self.parent.size // 2]

    @property
    def identity(self) -> Json:
        """Whatever, beyond the options and the corpus, the result depends on."""
        files = {"chat_template": checksum(self.chat_template)} if self.chat_template else {}
        if not self.parent:
            return files
        return files | {"base" if self.options.base else "like": self.parent.fingerprint}

    @property
    def identity_in_0_1(self) -> Json:
        """The same, as release 0.1.0 stored it."""
        return self.identity

    def own_split(self, *patterns: str) -> SplitSettings:
        """The split that the options ask for."""
        text = self.text
        return SplitSettings(
            patterns,
            text.added_tokens,
            (text.roles["mask"],) if "mask" in text.roles else (),
            text.normalize,
            text.lowercase,
            text.add_prefix_space,
        )

    def inherit(self, parent: Parent) -> None:
        """Start from `parent`, with any new added tokens. Only a base keeps its learned ones."""
        take_space = [] if parent.model == "wordpiece" else [self.text.roles.get("mask", "")]
        self.blank = with_special_tokens(parent.spec, self.text.added_tokens, take_space)
        if not self.options.base:
            self.blank = restricted(self.blank, needed_ids(self.blank))
        self.split = parent.split_of(self.blank) if self.text.added_tokens else parent.split

    def check_room(self, least: int, held: str, way_out: str = "") -> None:
        """Refuse a size under the `least`, which has room for just what `held` names."""
        option, given = "vocab_size", self.sizes[0]
        if self.options.add_tokens:
            option, given, least = "add_tokens", given - self.base_size, least - self.base_size
        if given < least:
            raise BpeSparkError(
                f"{flag(option)} {given:,} is too small: the least is {least:,}, for {held}."
                + (f" {way_out}." if way_out else "")
            )

    @abstractmethod
    def learn(self, run: Run) -> list[Json]:
        """A `tokenizer.json` for each of `sizes`. One may be smaller if the corpus runs out."""

    def settings(self) -> Json:
        """What its config holds beside the roles."""
        return {}

    def as_saved(self, spec: Json) -> Json:
        """A learned `spec`, with whatever is settled only for its file."""
        return with_user_tokens(spec, self.text.user_tokens)

    def train(self, run: Run) -> list[Tokenizer]:
        parent = self.parent
        if not parent:
            provenance = Provenance(reachable=True)
            return [self._finished(spec, self.settings(), provenance) for spec in self.learn(run)]
        # This comes first, since it refuses a model that the kernels cannot run.
        parent.segmenter(run.segmenter_memory)
        specs = self.learn(run)
        if not self.options.superword_from:  # The two would not have the same words.
            each = (parent.segmenter(run.segmenter_memory, spec) for spec in [parent.spec, *specs])
            table, share = run.words(self.split), run.mixture.sample
            old, *new = bytes_per_token(run.cluster, table, share, each)
            run.figures["bytes_per_token"] = {"before": old, "after": new}
            figures = series(f"{figure:.2f}" for figure in new)
            run.remarks.append(f"bytes per token on this corpus: {old:.2f} before, {figures} after")
        give_back()
        extends, before = bool(self.options.base), parent.segmenter(run.segmenter_memory)
        return [
            self._finished(
                spec,
                parent.config,
                Provenance(parent.folder, base_ids=base_ids(parent, before, spec, extends)),
            )
            for spec in specs
        ]

    def _finished(self, spec: Json, settings: Json, provenance: Provenance) -> Tokenizer:
        text = self.text
        roles = {  # A token with a role's usual name takes it only if it is free.
            role: token
            for role, token in text.roles.items()
            if getattr(text, f"{role}_token") or not token_of(settings, role)
        }
        if text.template:  # Some readers go by these settings, and not by the template.
            asked = {"add_bos_token": text.template == "bos", "add_eos_token": False}
            settings = settings | {key: asked[key] for key in asked.keys() & settings.keys()}
        if length := self.options.model_max_length:
            settings = settings | {"model_max_length": int(length)}
        if self.chat_template:
            settings = {key: value for key, value in settings.items() if key != "chat_template"}
            provenance = provenance._replace(chat_template=self.chat_template)
        spec = with_template(self.as_saved(spec), text.template, text.roles)
        return Tokenizer(spec, config_for(spec, roles, settings), provenance=provenance)


def model_for(text: TextOptions, options: TrainOptions, storage: Storage) -> Model:
    """Only the chosen model's module, and so only its kernels, are loaded."""
    parent = None
    if name := options.parent:
        parent = Parent(name, "extended" if options.base else "used for --like", storage)
        if options.base and not parent.is_bpe:
            raise parent.refusal(
                f"it is a {parent.model} tokenizer, which has no merges to carry on from. "
                "Train a new one with --like"
            )
        if options.like:
            parent.refuse_marks()
    kind = parent.model if parent else text.model
    refuse_unusable_options(text, options, kind)
    model_type: type[Model] = import_module(f"{__package__}.{kind.replace('-', '_')}").MODEL
    model = model_type(text, options, parent)
    if options.chat_template:
        model.chat_template = read_chat_template(options.chat_template, storage)
    return model
