"""SmolLM3's conversion, on a tiny random checkpoint with the real architecture, tokenizer and template."""

import hashlib
import json
import os
import shutil
from pathlib import Path

import pytest
from dspy import lm15
from huggingface_hub import errors, snapshot_download

import redraft
from redraft.models import weights

pytestmark = pytest.mark.real_model
QUESTIONS = [
    "What is the capital of France?",
    "It's 12345 naïve cafés, 東京 and 🙂!\n\n  <code>x  = f(1)</code>\tWE'LL Việt",
]


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    if not os.environ.get("CI"):
        pytest.importorskip("transformers")
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    try:
        source = Path(snapshot_download("HuggingFaceTB/SmolLM3-3B", allow_patterns=weights.SMALL_FILES))
    except (errors.LocalEntryNotFoundError, errors.HfHubHTTPError) as error:
        pytest.skip(f"the hub did not give SmolLM3's tokenizer: {error}")
    folder = tmp_path_factory.mktemp("smollm3")
    for name in weights.SMALL_FILES:
        shutil.copy(source / name, folder)
    config = json.loads((source / "config.json").read_text())
    # Four layers include one without positions. Large weights make the reply depend on the attention.
    config |= {name: config[name][:4] for name in ("layer_types", "no_rope_layers")}
    config |= {"num_hidden_layers": 4, "hidden_size": 128, "intermediate_size": 128, "initializer_range": 0.12}
    config |= {"num_attention_heads": 4, "num_key_value_heads": 2}
    (folder / "config.json").write_text(json.dumps(config))
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder)).save_pretrained(folder)
    return folder


def test_the_converted_model_gives_the_originals_probabilities_with_no_thinking_and_a_fixed_date(checkpoint):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(checkpoint)
    original = AutoModelForCausalLM.from_pretrained(checkpoint).float()
    lm = redraft.connect(f"local:{checkpoint}", cache=False)
    for question in QUESTIONS:
        turns = [("system", "Be brief."), ("user", "Hi"), ("assistant", "Hello."), ("user", question)]
        prompt = tokenizer.apply_chat_template(
            [{"role": role, "content": text} for role, text in turns],
            add_generation_prompt=True,
            enable_thinking=False,
            chat_template=tokenizer.chat_template.replace("~ today ~", '~ "08 July 2025" ~'),
            return_tensors="pt",
        )["input_ids"]
        expected = torch.log_softmax(original(prompt).logits[0, -1], dim=0).detach()
        messages = tuple(getattr(lm15.Message, role)(text) for role, text in turns[1:])
        config = lm15.Config(max_tokens=1, logprobs=20)
        response = lm.inner.engine.complete(lm15.Request(lm.model, messages, system="Be brief.", config=config))
        assert response.usage.input_tokens == prompt.shape[1]
        likeliest = expected.topk(500)
        theirs = {tokenizer.decode(token): value.item() for value, token in zip(*likeliest, strict=True)}
        gaps = [
            abs(top.logprob - theirs.get(top.token, -99)) for top in response.logprobs[0].top if top.token.isascii()
        ]
        # Eight-bit weights move a log-probability a little. A wrong layer or token moves it by several.
        assert len(gaps) > 10
        assert max(gaps) < 0.4


@pytest.mark.usefixtures("small_model_only")
def test_smollm2_converts_to_the_file_that_released_journals_name(repo):
    released = {"135M": "9050f0b5298b9630", "360M": "8a346006ecca4b6e"}[repo.split("-")[1]]
    converted = weights.find(snapshot_download(repo, allow_patterns=weights.CHECKPOINT_FILES))
    assert hashlib.sha256(converted.read_bytes()).hexdigest().startswith(released)
