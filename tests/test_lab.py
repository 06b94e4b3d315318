"""The replay lab: what it records, that its recordings hold no text, and that the published table is theirs."""

import json
import re
import sys
from pathlib import Path

import pytest
from support.engine import Scripted

import redraft
from redraft import Score, Task

ROOT = Path(__file__).parents[1]


@pytest.fixture(autouse=True)
def benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")


def has_code(inputs, output):
    return Score(output.startswith("code"), "Start with the word code.")


@pytest.fixture
def task():
    rows = [{"ticket": f"secret ticket {n}", "answer": f"code {n}"} for n in range(40)]
    data = {"train": rows[:18], "dev": rows[18:30], "test": rows[30:]}
    return Task(
        "codes", "Give the code.", ["ticket"], label="answer", metric="exact_match", checks=[has_code], data=data
    )


def coder(messages):
    """Drafts of odd tickets fail the check, and feedback fixes them."""
    last = messages[-1]["content"]
    n = int(re.search(r"ticket (\d+)", last)[1])
    return f"code {n}" if n % 2 == 0 or "Start with the word" in last else f"number {n}"


def test_no_recorded_row_is_shown_its_own_label_and_no_test_row_is_read(task):
    from lab.folds import folds

    every = list(folds(task))
    assert sorted(row["answer"] for fold in every for row in fold.rows) == sorted(
        row["answer"] for row in (*task.splits.train, *task.splits.dev)
    )
    for fold in every:
        assert all(row in task.splits.train and row not in fold.rows for row in fold.labelled)
        assert all(row in fold.labelled for examples in fold.example_sets for row in examples)


def test_a_stored_recording_has_no_text_and_replays_as_the_loop_runs(task):
    from lab.folds import folds
    from lab.recorder import record_fold
    from lab.recordings import from_line, to_line
    from lab_replay import Lab

    lines = [to_line(row) for row in record_fold(task, redraft.connect(Scripted(coder).lm), next(folds(task)), 1)]
    assert not re.search(r"secret|ticket|code \d|number|Start", "".join(lines))
    scores = {
        option.repairs: sum(outcome.score for outcome in results.values())
        for option, results in Lab([from_line(line) for line in lines]).results.items()
    }
    assert scores[()] == scores[("resample",) * 3] == 6
    assert scores[("rewrite", "resample", "resample")] == scores[("hint", "resample", "resample")] == 12


def test_with_no_checks_their_findings_and_fixes_are_gone():
    from lab.recordings import from_line, without_checks

    draft = [0, 0, 0.0, None, "", [["runs", 0.0, 1.0, 1], ["likelihood", 0.4, 0, 0]]]
    fixes = [[n, n, 1.0, 0, source, [["runs", 1.0, 1.0, 0]]] for n, source in enumerate(("runs", "tagger"), 1)]
    (take,) = without_checks(from_line(json.dumps(["dev", {"draft": [[1, 9, 0, [draft, *fixes]]]}, {}]))).plain["draft"]
    assert [[finding.source for finding in attempt.findings] for attempt in take.attempts] == [["likelihood"], []]
    assert (take.attempts[1].fixed_by, take.answers, take.scores) == ("tagger", [0, 2], [0, 1])


def test_the_committed_recordings_hold_only_names_and_numbers():
    files = list((ROOT / "benchmarks/results/lab").glob("*.jsonl"))
    names = {name for file in files for name in re.findall(r'"([^"]*)"', file.read_text())}
    assert len(files) == 6
    assert len(names) < 40
    assert max(map(len, names)) < 20


def test_the_published_policies_are_those_of_the_recordings(monkeypatch, capsys):
    import lab_replay

    monkeypatch.setattr(sys, "argv", ["lab_replay.py", "--splits", "0"])
    lab_replay.main()
    assert capsys.readouterr().out in (ROOT / "docs/benchmarks.md").read_text()


def test_the_published_gains_of_the_critic_are_those_of_the_recordings(monkeypatch, capsys):
    import lab_critic

    monkeypatch.setattr(sys, "argv", ["lab_critic.py", "--splits", "1"])
    lab_critic.main()
    gains = capsys.readouterr().out.partition("| the search's choice")[0]
    assert "a critic with no examples" in gains
    assert gains in (ROOT / "docs/benchmarks.md").read_text()


@pytest.mark.real_model
def test_the_batched_network_agrees_with_transformers(tmp_path):
    import torch
    import transformers
    from lab.network import Network

    if not torch.cpu.get_capabilities().get("avx512_vnni"):
        pytest.skip("8-bit products overflow on a processor without VNNI")
    torch.manual_seed(0)
    sizes = {"hidden_size": 256, "intermediate_size": 384, "num_attention_heads": 4, "num_key_value_heads": 2}
    tokens = {"vocab_size": 64, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    config = transformers.SmolLM3Config(num_hidden_layers=4, initializer_range=0.05, **sizes, **tokens)
    model = transformers.SmolLM3ForCausalLM(config).bfloat16()
    model.save_pretrained(tmp_path)
    stored = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(stored | stored["rope_parameters"]))
    network, texts = Network(tmp_path), torch.randint(64, (2, 20)).tolist()
    with torch.inference_mode():
        prefix = network.new_cache(8)
        for start in (0, 4):
            network.read([(prefix.rest(start), texts[0][start : start + 4])])
        prefix.length = 8
        caches = [network.new_cache(12, prefix) for _ in texts]
        network.read([(cache, text[8:19]) for cache, text in zip(caches, texts, strict=True)])
        ours = network.read([(cache, text[19:]) for cache, text in zip(caches, texts, strict=True)])
        theirs = model(torch.tensor([texts[0][:8] + text[8:] for text in texts])).logits[:, -1].float().log_softmax(-1)
    assert (ours - theirs).abs().max() < 0.15 < (theirs[0] - theirs[1]).abs().max() / 5
