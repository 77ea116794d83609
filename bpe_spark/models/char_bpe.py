"""BPE on characters, with "▁" for spaces and bytes for whatever the alphabet lacks."""

from bpe_spark.models.model import Run
from bpe_spark.models.sentencepiece_style import SentencePieceStyle
from bpe_spark.stages.bands import learn_merges
from bpe_spark.tokenizer.byte_level import extended
from bpe_spark.tokenizer.sentencepiece_style import name_of
from bpe_spark.tokenizer.tokenizer import Tokenizer
from bpe_spark.tokenizer.tokenizer_json import bpe_model, transformers_config


class CharBpe(SentencePieceStyle):
    def train(self, run: Run) -> list[Tokenizer]:
        options, table = self.options, run.words(self.split)
        characters = sorted(self.alphabet(run, table), key=name_of)
        names = [name_of(character) for character in characters]
        least = len(self.first) + len(names)
        learned = learn_merges(
            run.cluster,
            run.checkpoints,
            lambda: table,
            self.start(characters, options.max_token_length),
            options.sizes[-1] - least,
            options.min_frequency,
        )
        run.figures |= {"alphabet": len(names), "rounds": learned.rounds}
        roles = self.text.roles
        model = bpe_model([*self.first, *names]) | {"unk_token": roles.get("unk")}
        spec = self.spec(model)
        return [
            Tokenizer(
                extended(spec, names, learned.pairs[: size - least]), transformers_config(roles)
            )
            for size in options.sizes
        ]


MODEL = CharBpe
