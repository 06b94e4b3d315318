"""A small SmolLM2 through the real engine. It is too small to say anything about quality."""

import json
import os
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Literal

import dspy
import pydantic
import pytest
from huggingface_hub import snapshot_download
from support.files import COVERAGE, HEAD, ROOT, write_rows

import redraft
from redraft.core.errors import ContextOverflowError
from redraft.models.adapter import LeanAdapter
from redraft.models.local import LocalEngine
from redraft.models.weights import CHECKPOINT_FILES
from redraft.programs.steps.step_scores import StepScorer

pytestmark = pytest.mark.real_model


@pytest.fixture(autouse=True)
def shared_home(home, monkeypatch, tmp_path_factory):
    """The weights are converted once for all of these."""
    monkeypatch.setenv("REDRAFT_HOME", str(tmp_path_factory.getbasetemp() / "real-model-home"))


@pytest.mark.usefixtures("small_model_only")
def test_a_short_compile_then_an_evaluation_of_its_variant(cli, real_model):
    # On the built-in task this model rambles until it is cut off, so it gets three words and a plainer brief.
    write_rows("rows.jsonl", [{"concepts": row["concepts"][:3]} for row in redraft.Task.load("constrained").splits.dev])
    head = HEAD.replace("Use every concept.", "Write one short sentence with these words.")
    Path("task.toml").write_text(f"{head}reply_tokens = 64\n{COVERAGE}")
    result = cli("compile", "task.toml", "--model", real_model, "--max-calls", 100, "--rounds", 1, "--json")
    assert result.status == 0, result.err
    draft = result.json["test"]["reports"][0]
    assert draft["n"] > draft["errors"]
    assert draft["score"] > 0
    assert 20 < result.json["usage"]["paid"]["calls"] <= 100
    assert result.json["run_id"]
    report = cli("eval", "variant.json", "--limit", draft["n"], "--json").json
    assert (report["score"], report["usage"]["paid"]["calls"]) == (result.json["test"]["reports"][2]["score"], 0)


def test_threads_on_one_engine_get_their_own_answers_and_share_one_reading_of_the_prefix(real_model):
    lm = redraft.connect(real_model, cache=False)
    engine = lm.inner.engine
    before = engine.prefix_tokens, engine.prefix_tokens_cached
    copier = dspy.Predict(dspy.Signature("word -> copy_of_word", "Repeat the word."), max_tokens=8)
    copier.demos = [{"word": word, "copy_of_word": word} for word in ("table", "green", "river", "music", "seven")]
    words = ["apple", "house", "tiger", "cloud", "paper", "stone", "bread", "chair", "light", "water", "horse", "glass"]

    def copy(word):
        with dspy.context(lm=lm, adapter=LeanAdapter()):
            return copier(word=word).copy_of_word.lower()

    assert list(ThreadPoolExecutor(4).map(copy, words)) == words
    assert (engine.prefix_tokens_cached - before[1]) / (engine.prefix_tokens - before[0]) > 0.9


@pytest.mark.usefixtures("small_model_only")
def test_the_slots_are_as_many_as_their_memory_allows_and_further_calls_wait(real_model, monkeypatch):
    name = real_model.removeprefix("local:")
    config = json.loads(Path(snapshot_download(name, allow_patterns=["config.json"]), "config.json").read_text())
    width = config["hidden_size"] // config["num_attention_heads"] * config["num_key_value_heads"]
    monkeypatch.setattr("redraft.models.local.CACHE_BYTES", 3 * 256 * config["num_hidden_layers"] * width * 2 * 2)
    monkeypatch.setenv("REDRAFT_LOCAL_CONTEXT", "256")
    engine = LocalEngine(name)

    def ask(n):
        question = dspy.lm15.Message.user(f"{n} " + "dog " * 150)
        config = dspy.lm15.Config(max_tokens=4)
        return engine.complete(dspy.lm15.Request("local", (question,), system=f"Be brief {n % 2}.", config=config))

    tokens = [response.usage.input_tokens for response in ThreadPoolExecutor(8).map(ask, range(8))]
    engine.close()
    assert engine.slots == 3
    assert min(tokens) > 150


@pytest.mark.usefixtures("small_model_only")
def test_a_benchmarks_larger_context_lasts_for_its_block_alone(real_model, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    import real_work

    monkeypatch.setattr("redraft.models.local.CONTEXT_TOKENS", 256)
    monkeypatch.setitem(real_work.MORE_CONTEXT, "REDRAFT_LOCAL_CONTEXT", "1024")
    model, long = redraft.connect(real_model, cache=False), "dog " * 600
    engine = model.inner.engine
    engine.close()
    with closing(engine):
        with pytest.raises(ContextOverflowError):
            model(long, max_tokens=1)
        with real_work.more_context(model):
            assert model(long, max_tokens=1)
        with pytest.raises(ContextOverflowError):
            model(long, max_tokens=1)


def test_typed_outputs_are_enforced_and_overflow_is_named(real_model):
    lm = redraft.connect(real_model, cache=False)
    with dspy.context(lm=lm, adapter=LeanAdapter()):
        assert isinstance(dspy.Predict("animal -> legs: int, flies: bool")(animal="dog").legs, int)
    with pytest.raises(redraft.RedraftError, match=r"draft step does not fit.*REDRAFT_LOCAL_CONTEXT"):
        redraft.load("constrained", lm)(concepts="dog " * 5000)


def test_a_typed_task_a_judge_and_step_scores_are_held_to_their_forms(real_model):
    class Animal(pydantic.BaseModel):
        kind: Literal["bird", "fish", "mammal"]
        flies: bool

    lm = redraft.connect(real_model, cache=False)
    task = redraft.Task("animal", "Describe the animal.", ["animal"], output=Animal, rubric={"true": "It is true."})
    report = redraft.evaluate(task, lm, data=[{"animal": "sparrow"}], rounds=0)
    assert isinstance(report.rows[0].trajectory.value, Animal)
    assert report.parts.keys() == {"true"}
    scores = StepScorer(task.spec(with_checks=False), lm)({"animal": "cat"}, "It has fur.\nSo it is a fish.")
    assert len(scores.steps) == 2
    assert all(0 < score < 1 for score in (*scores.steps, scores.answer))


def test_the_engines_port_refuses_a_caller_without_its_key(real_model):
    lm = redraft.connect(real_model, cache=False)
    lm("Hi", max_tokens=1)
    address = lm.inner.engine._server.listening_address
    assert address.startswith("http://127.0.0.1:")
    request = urllib.request.Request(f"{address}/v1/completions", json.dumps({"prompt": "Hi"}).encode())
    with pytest.raises(urllib.error.HTTPError, match="401"):
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)


@pytest.mark.usefixtures("small_model_only")
def test_the_converted_model_answers_as_the_original_does(real_model, repo):
    if not os.environ.get("CI"):
        pytest.importorskip("transformers")
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    folder = snapshot_download(repo, allow_patterns=CHECKPOINT_FILES)
    tokenizer, original = AutoTokenizer.from_pretrained(folder), AutoModelForCausalLM.from_pretrained(folder).float()
    lm = redraft.connect(real_model, cache=False)
    for question in ("What is the capital of France?", "Count from 1 to 12, with commas."):
        messages = [{"role": "user", "content": question}]
        prompt = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt", return_dict=True
        )
        length = prompt["input_ids"].shape[1]
        config = dspy.lm15.Config(max_tokens=16)
        response = lm(dspy.lm15.Request(lm.model, (dspy.lm15.Message.user(question),), config=config))
        ours = tokenizer(response.text)["input_ids"]
        logits = original(torch.tensor([prompt["input_ids"][0].tolist() + ours])).logits[0, length - 1 : -1]
        assert response.usage.input_tokens == length
        # Eight-bit weights may flip a near tie, and nothing more.
        assert (logits.max(dim=1).values - logits[range(len(ours)), ours]).max() < 0.5
        assert len(ours) > 5
