"""The lines in docs/adapting.md give a model its old logits for its old tokens."""

import json
import os
import re
from pathlib import Path

import pytest
from corpora import mixed_text

import bpe_spark

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
ENGLISH = "The river rose in the night, and by morning the lower fields were under water."
slow = pytest.mark.skipif(not os.environ.get("BPE_SPARK_SLOW_TESTS"), reason="loads real weights")


def tiny():
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(vocab_size=49_152, num_attention_heads=2, **sizes)
    return transformers.LlamaForCausalLM(config)


def real():
    return transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)


@pytest.mark.parametrize("load", [tiny, pytest.param(real, marks=slow)])
def test_old_tokens_keep_their_logits_after_extending_and_pruning(tmp_path, load):
    page = Path(__file__).parents[1].joinpath("docs/adapting.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], lines := {})
    model = load().eval()
    ends = ["<|im_end|>", "Ġriver"]
    model.generation_config.eos_token_id = [bpe_spark.Tokenizer.load(SMOLLM).vocab[e] for e in ends]

    @torch.no_grad()
    def logits(folder):
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        return tokenizer.tokenize(ENGLISH), model(**tokenizer(ENGLISH, return_tensors="pt")).logits

    foreign = [re.sub("[A-Za-z]", "", text) for text in mixed_text(300)]
    extended, pruned = tmp_path / "extended", tmp_path / "pruned"
    bpe_spark.train(iter(foreign), base=SMOLLM, add_tokens=200, output=extended, quiet=True)
    options = {"tokenizer": extended, "vocab_size": 3000, "output": pruned, "quiet": True}
    bpe_spark.prune(iter([ENGLISH, *foreign]), **options)
    old_tokens, old_logits = logits(SMOLLM)
    old_ids = list(range(49_152))
    for folder, size in ((extended, 49_352), (pruned, 3000)):
        lines["adapt"](model, folder)
        if folder == pruned:
            old_ids = [
                i for (i,) in json.loads((folder / "base_ids.json").read_text()) if i < 49_152
            ]
        tokens, new_logits = logits(folder)
        assert tokens == old_tokens and new_logits.shape[-1] == size > len(old_ids)
        torch.testing.assert_close(
            new_logits[..., : len(old_ids)], old_logits[..., old_ids], atol=1e-4, rtol=0
        )
    assert model.generation_config.eos_token_id == [
        bpe_spark.Tokenizer.load(pruned).vocab[e] for e in ends
    ]
