"""The benchmark's mechanics, on made-up rows and a scripted model."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest
from support.files import ROOT, write_rows
from support.writer import WORDS, writer

ADVICE = '{"discussion": "Some are left out.", "advice": {"self": "Use them all."}}'


@pytest.fixture
def benchmark(monkeypatch, capsys, server):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    import arms
    import run

    write_rows(
        "commongen_hard.jsonl",
        [{"concepts": [WORDS[n % 8], WORDS[8 + n // 8 % 5], WORDS[13 + n // 40], "moss"]} for n in range(200)],
    )
    sums = [{"Body": f"Ann has {n} hats and buys one.", "Question": "How many?", "Answer": n + 1} for n in range(160)]
    Path("svamp.json").write_text(json.dumps(sums))
    server.script = lambda messages: ADVICE if "- advice" in messages[0]["content"] else writer(messages)
    monkeypatch.setattr(arms, "SEARCH_CALLS", 80)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///.")  # Tracking has tests of its own.

    def benchmark(*names, of="hard8"):
        monkeypatch.setattr(sys, "argv", ["run.py", of, "--datasets", ".", *server.flags, "--arms", *names])
        run.main()
        return capsys.readouterr().out

    return benchmark


def test_arms_are_paired_in_one_table_and_a_finished_arm_is_not_run_again(benchmark, server):
    table = benchmark("critique", "generic-feedback", "best-of-4", "dspy-refine")
    rows = [line.split(" | ")[:2] for line in table.splitlines()[2:] if line.startswith("|")]
    on_all_rows = ("draft", "untuned", "tuned", "generic feedback", "best of 4")
    assert rows == [[f"| {name}", "100"] for name in on_all_rows] + [["| dspy.Refine", "20"]]
    assert any(messages[-1]["content"].endswith("Hint: Use them all.") for messages in server.requests)
    assert "moss" in Path("runs/hard8/critique.outputs.json").read_text()
    assert "moss" not in Path("runs/hard8/critique.json").read_text()
    server.bodies.clear()
    assert (benchmark("critique"), server.bodies) == (table, [])


def test_methods_are_held_to_one_cost_and_plotted(benchmark):
    table = benchmark("draft", "magicore", of="hard8-methods")
    assert [line.split(" | ")[:2] for line in table.splitlines()[2:4]] == [["| draft", "40"], ["| magicore", "40"]]
    assert "magicore" in Path("runs/hard8-methods/costs.svg").read_text()
    table = benchmark("1 rounds with checks", "adaptive, calibrated", of="hard8-methods")
    assert "- adaptive, calibrated over 1 rounds with checks: " in table


RESULTS = ROOT / "benchmarks/results"
INTERVAL = r"[+-]?[\d.]+ \[[^]]*\d\]"


def section(heading):
    """Return the text of the benchmarks page from this heading to the next."""
    return (ROOT / "docs/benchmarks.md").read_text().split(f"# {heading}\n")[1].split("\n#")[0]


def test_the_published_figures_are_those_of_the_stored_scores(benchmark):
    tables = ""
    for folder in sorted(RESULTS.iterdir()):
        if folder.name not in ("real-work", "six-sets", "llmbar", "spider", "lab", "escalation", "strong-model"):
            shutil.copytree(folder, Path("runs", folder.name))
            tables += benchmark(of=folder.name)
    page = (ROOT / "docs/benchmarks.md").read_text()
    published = set(re.findall(INTERVAL, page.split("\n## A small model as its own critic\n")[1].split("\n## ")[0]))
    assert published - set(re.findall(INTERVAL, tables)) == set()
    scores = set(re.findall(rf"^\| [^|]+ \| \d+ \| ({INTERVAL})", tables, re.M))
    assert len(scores) > 30
    assert scores - published == set(), "a program that was measured is left out"


def test_the_published_figures_on_escalation_are_those_of_the_stored_scores(monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    import escalation

    for path in (RESULTS / "escalation").glob("*.json"):
        escalation.report(path.stem, json.loads(path.read_text()))
    published = set(re.findall(INTERVAL, section("Escalation")))
    assert len(published) > 10
    assert published - set(re.findall(INTERVAL, capsys.readouterr().out)) == set()


def test_the_published_spider_figures_are_those_of_its_stored_report():
    reports = json.loads((RESULTS / "spider/default-model.json").read_text())["reports"]
    figures = [[100 * value for value in (report["score"], *report["interval"])] for report in reports]
    stored = {"{:.1f} [{:.1f}, {:.1f}]".format(*figure) for figure in figures}
    assert set(re.findall(rf"^\| [^|]+ \| ({INTERVAL})", section("Spider, on the default model"), re.M)) == stored


def test_the_published_figures_on_the_six_sets_are_those_of_the_stored_scores(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from real_work_tables import tables

    page, printed = section("The six-set benchmark"), tables(RESULTS / "six-sets")
    published = set(re.findall(INTERVAL, page))
    assert len(published) >= 20
    assert published - set(re.findall(INTERVAL, printed)) == set()
    readme, headline = (ROOT / "README.md").read_text(), printed.split("\n\n")[0].splitlines()[2:]
    assert len(headline) > 4
    for figures in (line.split(" | ", 2)[2] for line in headline):
        assert (figures in page, figures in readme) == (True, True)
