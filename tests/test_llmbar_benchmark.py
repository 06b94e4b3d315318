"""The LLMBar benchmark's mechanics, on made-up pairs and a scripted model."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.files import ROOT, write_rows
from support.raters import BAD, COMMENT, GOOD, model


def judge(messages):
    """To MLflow's judge, every text is good until its instructions name the apology."""
    system, last = messages[0]["content"], messages[-1]["content"]
    if "new_instruction" in system:
        return json.dumps({"new_instruction": "Reward an apology in {{ outputs }}, for {{ inputs }}."})
    if "rationale" in system:
        return json.dumps({"result": "Sorry" in last or "apology" not in system, "rationale": "So it is."})
    return model(messages)


@pytest.fixture
def flags(server):
    Path("llmbar").mkdir()
    for split, start in {"train": 100, "dev": 200, "test": 300}.items():
        pair = {"better": GOOD, "worse": BAD, "comment": COMMENT}
        write_rows(f"llmbar/{split}.jsonl", [{"instruction": f"Order {n}?", **pair} for n in range(start, start + 3)])
    server.script = judge
    return ["--datasets", ".", "--out", "out", *server.flags]


def test_ours_is_stored_as_scores_and_not_run_twice(flags, server, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    import llmbar

    monkeypatch.setattr(sys, "argv", ["llmbar.py", *flags, "--arms", "ours"])
    llmbar.main()
    table = capsys.readouterr().out
    assert re.search(r"\| untuned judge \| 3 \| 50\.0 .* \| \+50\.0 .* \| \+10: met \|", table)
    assert "not measured" in table
    assert "Order" not in Path("out/ours.json").read_text()
    server.bodies.clear()
    llmbar.main()
    assert (capsys.readouterr().out, server.bodies) == (table, [])
    sys.argv += ["--max-calls", "50"]
    with pytest.raises(SystemExit, match="Name another --out"):
        llmbar.main()


@pytest.mark.services
def test_mlflows_judge_learns_from_the_same_pairs(flags, server):
    # In a process of its own, as it sets MLflow's global tracker.
    done = subprocess.run([sys.executable, ROOT / "benchmarks/llmbar.py", *flags], capture_output=True, text=True)
    assert re.search(r"with GEPA \| 3 \| 100\.0 .* \| \+0: met \|", done.stdout), done.stdout + done.stderr[-3000:]
    reflections = [str(messages) for messages in server.requests if "new_instruction" in str(messages)]
    assert reflections
    assert not any("Order 3" in text for text in reflections)
