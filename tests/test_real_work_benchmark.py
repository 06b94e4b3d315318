"""The real-work benchmark's mechanics, on made-up rows and a scripted model."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest
from support.files import ROOT, write_rows
from support.server import Fault

from redraft import Task


def speaker(messages):
    """Cleans a line once it has examples, in the lean format alone. On odd lines it then leaves the filler."""
    prompt, last = messages[0]["content"], messages[-1]["content"]
    if keys := re.findall(r"^- (\w+)", prompt.partition("these keys:")[2], re.M):
        return json.dumps(dict.fromkeys(keys, "Tidy it."))
    if not (asked := re.match(r"Spoken: um (take seat (\d+))", last)):
        return "```\nTidy it.\n```"
    return asked[1] if len(messages) > 2 and int(asked[2]) % 2 == 0 else f"um {asked[1]}"


@pytest.fixture
def benchmark(monkeypatch, capsys, server):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    import real_work

    Path("disfl_qa").mkdir()
    for split, start in {"train": 100, "dev": 200, "test": 300}.items():
        rows = [{"spoken": f"um take seat {n}", "meant": f"take seat {n}"} for n in range(start, start + 8)]
        write_rows(f"disfl_qa/{split}.jsonl", rows)
    server.script = speaker

    def benchmark(*arms, calls=60):
        flags = ["--datasets", ".", "--out", "out", "--sets", "disfl_qa", "--search-calls", str(calls)]
        monkeypatch.setattr(sys, "argv", ["real_work.py", *flags, *server.flags, "--arms", *arms])
        real_work.main()
        return capsys.readouterr().out

    return benchmark


def stored(arm):
    return json.loads(Path(f"out/disfl_qa/{arm}.json").read_text())


def test_peers_choose_on_dev_keep_the_budget_and_are_paired_with_ours(benchmark, server):
    table = benchmark("few-shot", "mipro", "gepa", "ours")
    assert (stored("adapters")["adapter"], stored("few-shot")["examples"]) == ("lean", 4)
    assert all(8 < stored(arm)["search_calls"] <= 60 for arm in ("few-shot", "mipro", "gepa"))
    # Half of the rows fail the checks, and are tried four times.
    assert re.search(r"\| GEPA, greedy, then BestOfN \| 8 \| 50\.0 .* \| 2\.5 \|", table)
    assert re.search(r"\| The variant over the best peer \|.* \| missed, on 1 of 6 sets \|", table)
    assert re.search(r"\| GEPA, majority \| 8 \| 50\.0 .* \| 5\.0 \|", table)
    sent = json.dumps(server.requests)
    assert "The right answer is: take seat 1" in sent
    assert not re.search(r"(?<!um )take seat [23]\d[13579]", sent), "a dev or test label was shown"
    assert "seat" in Path("out/disfl_qa/gepa.outputs.json").read_text()
    assert not any("seat" in json.dumps(stored(arm)) for arm in ("adapters", "few-shot", "mipro", "gepa", "ours"))
    server.bodies.clear()
    assert (benchmark("gepa"), server.bodies) == (table, [])
    with pytest.raises(SystemExit, match="Name another --out"):
        benchmark("gepa", calls=90)


def test_an_outage_is_no_score_and_the_arm_resumes(benchmark, server):
    server.script = lambda messages: Fault(400) if "seat 303" in messages[-1]["content"] else speaker(messages)
    with pytest.raises(SystemExit, match="something went wrong"):
        benchmark("few-shot")
    assert not Path("out/disfl_qa/few-shot.json").exists()
    server.script = speaker
    server.bodies.clear()
    benchmark("few-shot")
    assert all(messages[-1]["content"].startswith("Spoken: um take seat 3") for messages in server.requests)


def test_a_variant_with_no_critic_scores_the_same_without_one(benchmark):
    table = benchmark("ours", "no-critic", "untuned-critic")
    (ours, (ablated,)) = stored("ours")["test"]["tuned"], stored("no-critic")["test"].values()
    assert [row[0] for row in ablated.values()] == [row[0] for row in ours.values()]
    assert re.search(r"without the model critic \|.* \+0\.0 .*\| missed, on 1 of 6 sets \|", table)


def test_the_targets_are_judged_from_the_stored_scores(benchmark):
    from public_tasks import SIX_SETS
    from real_work_tables import NO_CRITIC, OURS, tables

    def rows(right, tokens=10):
        return {str(n): [float(n < right), 1, tokens, 0.9] for n in range(100)}

    for name in SIX_SETS:
        arms = {
            "ours": {OURS: rows(70)},
            "no-critic": {NO_CRITIC: rows(68)},
            "gepa": {"weak": rows(20), "strong": rows(63, tokens=8)},
        }
        Path("out", name).mkdir(parents=True)
        for arm, test in arms.items():
            Path("out", name, f"{arm}.json").write_text(json.dumps({"model": "m", "commit": "c", "test": test}))
    table = tables(Path("out"))
    assert re.search(r"over the best peer .*(\| \+7\.0 \[[^|]*){7}\| met \|", table)
    assert re.search(r"tokens a row.*(\| 125% ){6}\|  \| missed \|", table)
    assert re.search(r"without the model critic .*\+2\.0 .*\| missed \|", table)
    assert re.search(r"over untuned ones .*\| not measured \|", table)
    assert re.search(r"calibration error .*\| 0\.200 \| missed \|", table)


def test_counts_that_overflow_are_skipped_and_the_descent_ends_after_two_lower_scores(benchmark, server):
    write_rows("disfl_qa/train.jsonl", [{"spoken": f"um take seat {n}", "meant": f"take seat {n}"} for n in range(70)])
    too_long = Fault(400, "This model's maximum context length is 4096 tokens.")
    server.script = lambda messages: (
        too_long if len(messages) > 100 else speaker(messages if len(messages) > 60 else messages[-1:])
    )
    benchmark("few-shot")
    assert stored("few-shot")["tried"] == {"48": 0.5, "32": 0.5, "16": 0, "8": 0}
    assert stored("few-shot")["examples"] == 32


def test_the_pipeline_s_refiner_is_tuned_on_what_its_first_stage_picks(monkeypatch, capsys, server):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    import pipeline

    shutil.copytree(ROOT / "data/sql", "spider")
    queries = {row["question"]: row["query"] for rows in Task.load("sql").splits for row in rows}

    def script(messages):
        query = next((query for question, query in queries.items() if question in messages[-1]["content"]), "")
        if "Name every table" in messages[0]["content"]:
            return "<needed>{}</needed>".format(", ".join(re.findall(r"(?:FROM|JOIN) (\w+)", query)))
        return query if len(messages) > 2 else "SELECT 1"

    server.script = script
    monkeypatch.setattr(sys, "argv", ["pipeline.py", "--datasets", ".", "--limit", "12", *server.flags])
    pipeline.main()
    printed = capsys.readouterr().out
    assert re.search(r"\| draft \| 12 \| 0\.0 [^|]+\|  \| \+100\.0 ", printed), printed
    assert re.search(r"\| tuned \| 12 \| 100\.0 ", printed)
    schemas = re.findall(r"Schema:(.*?)Question:", "".join(sent[-1]["content"] for sent in server.requests), re.S)
    assert min(schema.count("(") for schema in schemas) == 1


def test_the_peers_get_the_format_that_is_best_with_all_the_examples_that_fit(benchmark, server):
    write_rows("disfl_qa/train.jsonl", [{"spoken": f"um take seat {n}", "meant": f"take seat {n}"} for n in range(70)])

    def model(messages):
        """DSPy's chat format is better with eight examples, and overflows with more."""
        if "[[ ## spoken" not in messages[-1]["content"]:
            return speaker(messages if len(messages) > 60 else messages[-1:])
        if len(messages) > 20:
            return Fault(400, "This model's maximum context length is 4096 tokens.")
        return "[[ ## meant ## ]]\ntake seat 200"

    server.script = model
    benchmark("adapters")
    tried = stored("adapters")["tried"]
    assert (tried["chat"], tried["lean"]) == (1 / 8, 0.5)
    assert stored("adapters")["adapter"] == "lean"
