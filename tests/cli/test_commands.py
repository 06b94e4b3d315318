import csv
import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support.files import COVERAGE, write_rows, write_task
from support.server import Fault
from support.writer import rows

RUN = ["run", "constrained", "--input", "concepts=moon, tide, sand, crab"]
QUICK = ["--no-track", "--no-baselines"]


def test_help_imports_neither_dspy_nor_mlflow_and_nothing_calls_home():
    script = """
import os, sys
from redraft.cli.main import app
app(["compile", "--help"], standalone_mode=False)
assert not {"dspy", "mlflow"} & set(sys.modules)
assert (os.environ["MLFLOW_DISABLE_TELEMETRY"], os.environ["LITELLM_LOCAL_MODEL_COST_MAP"]) == ("true", "True")
"""
    assert subprocess.run([sys.executable, "-c", script], env={}, capture_output=True).returncode == 0


def test_init_writes_a_task_that_compiles_and_never_overwrites(cli, serve):
    server = serve(lambda messages: messages[-1]["content"] if "Feedback" not in messages[-1]["content"] else "Fixed.")
    assert cli("init", "my task").status == 0
    assert cli("compile", "my task/task.toml", *server.flags, *QUICK).status == 0
    Path("my task/rules.py").write_text("mine")
    assert (cli("init", "my task").status, Path("my task/rules.py").read_text()) == (2, "mine")


def test_tasks_lists_the_built_in(cli):
    assert "constrained" in cli("tasks").out
    assert cli("tasks", "--json").json["tasks"][0]["inputs"] == ["title"]


def test_run_shows_each_round(cli, server):
    out = cli(*RUN, *server.flags, "--feedback", "checks", "--draft", "We saw the moon.").out
    places = [
        out.index(text) for text in ("Draft", "Missing: tide, sand, crab.", "Critic:", "Round 1", "found a fault")
    ]
    assert places == sorted(places)


def test_run_and_eval_print_the_promised_json_even_if_a_metric_prints(cli, server):
    assert cli(*RUN, *server.flags, "--json").json.keys() >= {"output", "stop_reason", "attempts", "usage"}
    task = write_task(
        '[metric]\nuse = "rules.py:score"', code="def score(row, output):\n    print('hi')\n    return 0.5"
    )
    result = cli("eval", task, *server.flags, "--data", write_rows("mine.jsonl", rows(20, 50)), "--json").json
    assert (result["n"], result["score"], result["errors"], result["usage"]["calls"]) == (20, 0.5, 0, 40)
    assert result["interval"][0] < 0.5 < result["interval"][1]
    assert [row["inputs"] for row in result["rows"]] == [{"concepts": row["concepts"]} for row in rows(20, 50)]


def test_compile_ends_with_the_funnel_the_critiques_the_table_and_the_verdict(cli, server):
    out = cli("compile", write_task(), *server.flags, "--no-track").out
    for text in (
        "proposed",
        "Critique: Missing:",
        "Held out: 12 test rows",
        "untuned",
        "Picking the best attempt",
        "Refining pays",
    ):
        assert text in out
    assert "without it" in cli("show", "variant.json").out
    assert '+  {"verdict": "revise", "feedback": "Missing:' in cli("diff", "task/task.toml", "variant.json").out


def test_compare_pairs_stored_results_with_no_call(cli, server):
    task = write_task(count=60)
    cli("compile", task, *server.flags, *QUICK, "--out", "a.json")
    cli("compile", task, *server.flags, *QUICK, "--out", "b.json", "--demos", 0)
    cli("compile", task, *server.flags, *QUICK, "--out", "c.json", "--rounds", 1, "--limit", 5)
    server.bodies.clear()
    (ranking,) = cli("compare", "b.json", "a.json", "--json").json["rankings"]
    assert [(entry["label"], entry["n"]) for entry in ranking["entries"]] == [("a.json", 20), ("b.json", 20)]
    assert ranking["verdict"] == "a.json is clearly the best."
    assert "on the 5 rows that all share" in cli("compare", "a.json", "c.json").out
    assert "No clear difference" in cli("compare", "a.json", "a.json").out
    assert "untuned" in cli("compare").out
    assert server.requests == []


def test_compare_refuses_results_from_different_rows(cli, server):
    for name, count in (("a", 36), ("b", 39)):
        cli("compile", write_task(folder=name, count=count), *server.flags, *QUICK, "--out", f"{name}.json")
    result = cli("compare", "a.json", "b.json")
    assert (result.status, "different rows" in result.err) == (2, True)


def test_a_file_is_refined_in_order_and_cells_never_become_formulas(cli, serve):
    server = serve(lambda messages: Fault(400) if "bad" in messages[-1]["content"] else "=HYPERLINK(1)")
    data = write_rows("in.jsonl", [{"concepts": text} for text in ("@a", "bad", "c")])
    result = cli("run", "constrained", "--data", data, "--out", "out.csv", *server.flags, "--method", "draft")
    table = list(csv.DictReader(Path("out.csv").read_text("utf-8-sig").splitlines()))
    assert result.status == 0
    assert [(row["concepts"], row["output"], row["status"]) for row in table] == [
        ("'@a", "'=HYPERLINK(1)", "ok"),
        ("bad", "", "error"),
        ("c", "'=HYPERLINK(1)", "ok"),
    ]


def test_model_text_stays_text_in_the_terminal(cli, serve):
    out = cli(*RUN, *serve(lambda messages: "[red]x[/bold] :smile: \x1b[2J").flags, "--rounds", 0).out
    assert "[red]x[/bold] :smile: \\x1b[2J" in out


@pytest.mark.parametrize("command", [RUN, ["eval", "constrained"], ["compile", "constrained", "--no-track"]])
def test_no_output_at_all_is_status_one_and_leaves_files_alone(cli, serve, command):
    Path("variant.json").write_text("earlier")
    result = cli(*command, *serve(lambda messages: Fault(400, "no such luck")).flags, "--json")
    assert (result.status, "no such luck" in result.json["error"]) == (1, True)
    assert Path("variant.json").read_text() == "earlier"


def test_the_budgets_end_is_status_zero_with_the_best_so_far(cli, server):
    result = cli(*RUN, *server.flags, "--max-calls", 1, "--json")
    assert (result.status, result.json["stop_reason"], len(server.requests)) == (0, "budget", 1)


def test_a_metric_that_fails_late_is_status_two(cli, server):
    code = "def score(row, output):\n    return 1 / ('We saw' not in output)"
    result = cli("eval", write_task('[metric]\nuse = "rules.py:score"', code=code), *server.flags)
    assert (result.status, "rules.py:2" in result.err) == (2, True)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["run", "constraind"], "Did you mean 'constrained'?"),
        (["run", "none.toml"], "does not exist"),
        (["run", "constrained"], "Add --input concepts="),
        (["run", "constrained", "--input", "concept=a"], "Did you mean 'concepts'?"),
        (["run", "constrained", "--input", "dog"], "NAME=VALUE"),
        (["run", "constrained", "--data", "task/rows.jsonl"], "--out FILE"),
        (["run", "constrained", "--data", "task/rows.jsonl", "--out", "task/rows.jsonl"], "that this command reads"),
        ([*RUN, "--price", "cheap"], "two numbers"),
        (["eval", "constrained", "--data", "none.csv"], "none.csv: No such file"),
        (["compile", "constrained", "--optimizer", "gepaa"], "Did you mean 'gepa'?"),
        (["compile", "constrained", "--tune", "critic"], "Did you mean 'critique'?"),
        (["compile", "constrained", "--max-calls", "8"], "too few to learn"),
        (["compile", "constrained", "--out", "no/folder.json"], "does not exist"),
        (["compile", "task/task.toml", "--out", "task/rows.jsonl"], "that this command reads"),
        (["eval", "task/task.toml", "--out", "task/rows.jsonl"], "that this command reads"),
        (["run", "task/task.toml", "--data", "few.jsonl", "--out", "task/rows.jsonl"], "that this command reads"),
        (["compile", "variant.json"], "No such file"),
        (["compile", "constrained", "--method", "draft", "--tune", "critique"], "Add --tune draft"),
        (["compile", "constrained", "--max-cost", "0.001", "--price", "1,4"], "tokens or $"),
        (["compile", "constrained", "--data", "few.jsonl"], "too few to tune"),
    ],
)
def test_a_wrong_command_is_status_two_before_any_call(cli, server, command, message):
    write_task(COVERAGE)
    write_rows("few.jsonl", rows(3))
    result = cli(*command, *server.flags)
    assert (result.status, server.requests) == (2, [])
    assert message in result.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--model", "nonsense"], "unknown model"),
        (["--model", "openai/gpt-4o-mini"], "OPENAI_API_KEY"),
        (["--api-base", "http://127.0.0.1:9/v1"], "needs --model"),
        (["--model", "m", "--api-base", "localhost:8000"], "must be a URL"),
    ],
)
def test_a_wrong_model_is_status_two(cli, flags, message):
    result = cli(*RUN, *flags)
    assert (result.status, message in result.err) == (2, True)


def test_eval_writes_its_rows(cli, server):
    cli("eval", "constrained", *server.flags, "--limit", 3, "--out", "rows.jsonl")
    assert [json.loads(line)["status"] for line in Path("rows.jsonl").read_text().splitlines()] == ["ok"] * 3


def test_export_never_replaces_its_target(cli):
    task = write_task()
    assert (cli("export", task, "--out", task).status, task.read_text().startswith("name =")) == (2, True)


def test_a_cap_that_leaves_no_output_gives_no_score_and_replaces_no_file(cli, server):
    Path("out.csv").write_text("earlier")
    flags = ["--data", write_rows("in.jsonl", rows(3)), "--out", "out.csv", "--max-calls", 0, *server.flags]
    assert cli("run", "constrained", *flags).status == 1
    assert cli("eval", "constrained", *flags, "--json").json["score"] is None
    assert Path("out.csv").read_text() == "earlier"


def test_a_wrong_flag_still_gives_json(cli):
    result = cli(*RUN, "--rounds", "many", "--json")
    assert (result.status, list(result.json)) == (2, ["error"])


def test_a_wrong_path_or_a_server_that_is_down_stops_the_job_with_advice(cli, server):
    result = cli("eval", "constrained", "--model", "m", "--api-base", server.url.removesuffix("/v1"), "--threads", 1)
    assert (result.status, len(server.requests), "ends in /v1" in result.err) == (2, 1, True)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        result = cli(
            "eval", "constrained", "--model", "m", "--api-base", f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        )
    assert (result.status, "the server is running" in result.err) == (1, True)


def test_a_short_trial_does_not_cut_down_the_comparison(cli, server):
    cli("compile", write_task(), *server.flags, *QUICK)
    cli("eval", "variant.json", *server.flags, "--rounds", 7, "--limit", 1)
    (ranking,) = cli("compare", "--json").json["rankings"]
    assert [entry["n"] for entry in ranking["entries"]] == [12] * 3
    assert ranking["left_out"][0].startswith("variant.json, rounds=7")
