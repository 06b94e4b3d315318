"""Evaluations are dated and kept, can be compared row by row, and can fail a CI job."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pytest
from support.engine import Scripted
from support.files import COVERAGE, write_task

import redraft
from redraft.evaluation.report import Report
from redraft.variants import results
from redraft.variants.state import capture
from redraft.variants.tuned_on import with_tuned_rows

ROWS = [{"question": f"{n} + {n}", "answer": str(2 * n), "size": "small" if n < 4 else "large"} for n in range(20)]
TASK = 'name = "sums"\nbrief = "Add."\ninputs = ["question"]\nlabel = "answer"\nmetric = "exact_match"\n'
TASK += 'data = {train = "train.jsonl", dev = "dev.jsonl", test = "test.jsonl"}\n'


def adding(wrong):
    """A model that adds, and is wrong on these numbers."""

    def script(messages):
        number = int(messages[-1]["content"].split()[-1])
        return str(2 * number + 1000 * (number in wrong))

    return script


@pytest.fixture
def task():
    splits = {"test": ROWS, "train": [{"question": "50 + 50", "answer": "100"}]}
    for name, rows in (splits | {"dev": [{"question": "60 + 60", "answer": "120"}]}).items():
        Path(f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    Path("sums.toml").write_text(TASK)
    return redraft.Task.load("sums.toml")


@pytest.fixture
def run(cli, server, task):
    """Runs `eval` on old.json or new.json, which differ in their prompt. The model is wrong on the given numbers."""
    variant = capture(task, redraft.load(task, redraft.connect("scripted", api_base=server.url), method="draft"))
    variant.save("old.json")
    variant.but(steps={"draft": variant.steps["draft"].but(instructions="New.")}).save("new.json")

    def run(*arguments, old=(), new=()):
        server.script = lambda messages: adding(new if "New." in messages[0]["content"] else old)(messages)
        return cli("eval", *arguments, "--api-base", server.url)

    return run


def test_against_lists_the_rows_that_differ_with_labels_and_feedback(run):
    result = run("new.json", "--against", "old.json", "--json", old=[1], new=[7])
    broken, fixed = result.json["against"]["changes"]
    assert (result.status, result.json["passed"], result.json["against"]["outcome"]) == (0, True, "not clear")
    assert (broken["kind"], broken["inputs"], broken["label"]) == ("broken", {"question": "7 + 7"}, "14")
    assert (broken["before"]["output"], broken["after"]["output"], fixed["kind"]) == ("14", "1014", "fixed")
    said = run("new.json", "--against", "old.json").out
    feedback = f"Feedback: {broken['after']['feedback']}"
    assert f"- Question: 7 + 7\n  Label: 14\n  Before (100): 14\n  Now (0): 1014\n    {feedback}" in said


def test_only_a_clearly_worse_variant_fails(run, server):
    worse = run("new.json", "--against", "old.json", new=range(12))
    assert (worse.status, "clearly worse than old.json" in worse.out, len(server.requests)) == (1, True, 40)
    assert "and 2 more" in worse.out
    assert run("old.json", "--against", "new.json").status == 0
    assert len(server.requests) == 40


def test_a_variant_against_itself_shows_what_the_model_has_lost_since(run, server):
    first = run("old.json", "--json").json
    later = run("old.json", "--against", "old.json", "--no-cache", "--json", old=range(10))
    assert (later.status, later.json["against"]["difference"]["broken"], len(server.requests)) == (1, 10, 40)
    assert (
        abs(datetime.fromisoformat(later.json["against"]["date"]) - datetime.fromisoformat(first["date"])).seconds < 9
    )


def test_the_other_variant_keeps_its_own_model_and_is_scored_again_where_its_result_is_short(run, server):
    run("old.json", "--limit", 5)
    result = run("old.json", "--model", "cheaper", "--against", "old.json", "--json")
    assert (result.json["against"]["difference"]["n"], result.json["against"]["date"]) == (20, None)
    assert sorted((r.model.rpartition("/")[2], r.report.n) for r in results.stored()) == [
        ("cheaper", 20),
        ("scripted", 5),
        ("scripted", 20),
    ]


def test_rows_that_the_other_variant_was_tuned_on_are_not_compared(run):
    with_tuned_rows(redraft.Variant.load("old.json"), ROWS[:12]).save("old.json")
    result = run("new.json", "--against", "old.json", "--json", new=range(12))
    assert (result.status, result.json["n"], result.json["against"]["difference"]["n"]) == (0, 20, 8)
    assert run("new.json", "--against", "old.json", "--limit", 12).status == 2


@pytest.mark.parametrize(("least", "status"), [(0, 0), (55, 0), (55.1, 1), (100, 1)])
def test_fail_under_is_out_of_100(run, least, status):
    assert run("old.json", "--fail-under", least, old=range(9)).status == status


@pytest.mark.parametrize("gate", [["--fail-under", 10, "--max-calls", 5], ["--against", "old.json", "--max-calls", 25]])
def test_a_run_that_was_cut_short_passes_no_gate(run, gate):
    result = run("new.json", *gate, "--json")
    assert (result.status, "budget ran out" in result.json["failures"][0]) == (1, True)


@pytest.mark.parametrize(
    "flags",
    [
        ["--by", "sise"],
        ["--fail-under", 101],
        ["--fail-under", "nan"],
        ["--against", "none.json"],
        ["--against", "sql"],
    ],
)
def test_a_wrong_option_costs_no_call(run, server, flags):
    assert (run("old.json", *flags).status, server.requests) == (2, [])


def test_by_gives_each_values_score_and_difference(run):
    flags = ["new.json", "--by", "size", "--against", "old.json"]
    found = run(*flags, "--json", new=[0, 1, 2, 9]).json["slices"]
    assert [(name, one["rows"], one["score"], one["gain"]) for name, one in found.items()] == [
        ("small", 4, 0.25, -0.75),
        ("large", 16, 15 / 16, -1 / 16),
    ]
    assert "small 4 25.0" in " ".join(run(*flags).out.split())


def test_the_same_in_python(task):
    rows = [{**row, "odd": [0, 1, None, float("nan")][n % 4]} for n, row in enumerate(ROWS)]
    good = capture(task, redraft.load(task, Scripted(adding([])).lm, method="draft"))
    redraft.evaluate(good, Scripted(adding([])).lm, data=rows)
    worse = Scripted(adding(range(10)), "worse").lm
    report = redraft.evaluate(task, worse, method="draft", data=rows, against=good, by="odd", fail_under=0.6)
    assert (report.passed, len(report.failures), report.comparison.outcome) == (False, 2, "worse")
    assert {value: part.n for value, part in report.slices.items()} == {"0": 5, "1": 5, "(empty)": 10}
    assert [change.label for change in report.comparison.changes] == [str(2 * n) for n in range(10)]
    with pytest.raises(redraft.InputError, match="from 0 to 1"):
        redraft.evaluate(task, worse, fail_under=80)


def test_every_evaluation_is_kept_with_its_date(run, cli):
    for wrong in ([], [1], [1, 2]):
        run("old.json", "--no-cache", old=wrong)
    run("new.json")
    kept = cli("compare", "old.json", "--history", "--json").json["history"]
    assert [one["score"] for one in kept] == [1, 0.95, 0.9]
    assert all(abs(datetime.now(UTC) - datetime.fromisoformat(one["date"])).days == 0 for one in kept)
    assert (len(redraft.history()), cli("compare", "sums", "--history").out.count(" 20 ")) == (4, 4)
    assert [entry.report.score for entry in redraft.compare()[0].entries] == [1, 0.9]


def test_an_evaluation_is_an_mlflow_run_unless_tracking_is_off(run, client):
    assert run("old.json", "--no-track", "--json").json["run_id"] is None
    assert client.get_experiment_by_name("sums") is None
    logged = client.get_run(run("new.json", "--against", "old.json", "--json", new=range(12)).json["run_id"])
    assert (logged.info.status, logged.data.tags["passed"]) == ("FINISHED", "false")
    assert [logged.data.metrics[name] for name in ("score", "gain", "rows_broken")] == [0.4, -0.6, 12]
    assert logged.data.params["variant"] == redraft.Variant.load("new.json").id


def test_a_tracker_that_is_down_fails_no_evaluation(run, client, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///.")
    result = run("old.json", "--fail-under", 100)
    assert (result.status, "could not be logged" in result.err) == (0, True)


def test_a_fraction_is_refused_as_a_threshold_since_any_score_would_pass(run):
    refused = run("old.json", "--fail-under", 0.9)
    assert (refused.status, "write 90" in refused.err) == (2, True)


def test_a_dry_run_decides_as_promote_does_and_changes_nothing(run, cli, client):
    run("new.json", "--against", "old.json", "--no-track", new=[3])
    assert "would become" in cli("promote", "old.json", "--dry-run").out
    assert list(client.search_registered_models()) == []
    cli("promote", "old.json")
    dry = cli("promote", "new.json", "--dry-run", "--json")
    allowed = redraft.promote("new.json", margin=0.1, dry_run=True)
    assert (dry.status, dry.json["promoted"], allowed.promoted, allowed.version) == (1, False, True, None)
    assert [str(version.version) for version in client.search_model_versions()] == ["1"]
    assert dry.json["difference"] == cli("promote", "new.json", "--json").json["difference"]


def test_scores_without_their_rows_give_the_same_statistics(task):
    rows = [*ROWS, *({**row, "size": "again"} for row in ROWS[:8])]
    model = redraft.connect(Scripted(adding([1, 2, 15])).lm, price=(1, 2))
    report = Report(name="", rows=redraft.evaluate(task, model, method="draft", data=rows).rows)
    (stored,) = results.stored()
    assert stored.report.but(name="").summary() == report.summary()
    assert report.interval != report.but(rows=[row.but(inputs={}) for row in report.rows]).interval
    assert not any(row.trajectory or row.output or row.inputs for row in stored.report.rows)
    stored.path.with_suffix(".scores").write_text("{")
    assert results.stored() == [stored]


def test_compare_fetches_only_scores_until_rows_are_needed(run, cli, client, home, monkeypatch):
    run("new.json", "--against", "old.json", "--no-track", new=[7])
    for name in ("new.json", "old.json"):
        cli("promote", name)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    monkeypatch.setenv("REDRAFT_HOME", "clean")
    assert [one["score"] for one in cli("compare", "sums", "--json").json["rankings"][0]["entries"]] == [1, 0.95]
    assert not list(Path("clean/results").glob("*.json"))
    assert cli("compare", "sums", "--html", "page.html").status == 0
    page = Path("page.html").read_text()
    changed = page[page.index("got right and the other wrong") : page.index("How the prompts differ")]
    assert all(text in changed for text in ("7 + 7", "Label:</b> 14", "1014", "on 1 row, and worse on 0"))
    assert "6 + 6" not in changed
    assert len(redraft.history()) == 2


def test_a_teammate_compares_and_promotes_by_the_evaluations_in_the_tracker(run, cli, client, monkeypatch):
    def scores(*targets):
        return [one["score"] for one in cli("compare", *targets, "--json").json["rankings"][0]["entries"]]

    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    run("new.json", "--against", "old.json", new=[7])
    monkeypatch.setenv("REDRAFT_HOME", "ben")
    assert scores("sums") == [1, 0.95]
    assert not list(Path("ben/results").glob("*.json"))
    assert redraft.compare("sums")[0].entries[1].report.rows[7].output == "1014"
    monkeypatch.setenv("REDRAFT_HOME", "cleo")
    assert scores("old.json", "new.json") == [1, 0.95]
    monkeypatch.setenv("REDRAFT_HOME", "dan")
    assert [cli("promote", name).status for name in ("old.json", "new.json")] == [0, 1]
    run("new.json", "--no-cache", new=[7, 8])
    client.delete_run(run("new.json", "--no-cache", "--json", new=[7, 8, 9]).json["run_id"])
    monkeypatch.setenv("REDRAFT_HOME", "ben")
    assert scores("sums") == [1, 0.9]
    assert [result.report.score for result in redraft.history("sums")] == [0.95, 1, 0.9]


def test_a_logged_model_with_no_file_of_scores_is_still_compared(run, cli, client, home, monkeypatch):
    """The release logged only whole results."""
    run("old.json", "--no-track", old=[7])
    cli("promote", "old.json")
    (file,) = (home / "mlflow-artifacts").rglob("result.scores")
    file.unlink()
    client.delete_logged_model_tag(client.search_model_versions()[0].tags["redraft.model"], "redraft.scores")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    monkeypatch.setenv("REDRAFT_HOME", "clean")
    (entry,) = redraft.compare("sums")[0].entries
    assert (entry.scores.score, entry.report.rows[7].trajectory.output) == (0.95, "1014")


def test_a_compile_from_a_variant_reports_against_it_first(cli, server, client):
    task = write_task(COVERAGE.replace('"self"', '"checks"'))
    model = redraft.connect("scripted", api_base=server.url)
    capture(loaded := redraft.Task.load(task), redraft.load(loaded, model, rounds=0)).save("start.json")
    before = cli("eval", "start.json", "--json", *server.flags).json["score"]
    command = ["compile", "start.json", "--out", "next.json", "--search-calls", 80, "--no-baselines", *server.flags]
    result = cli(*command, "--json").json
    tuned, against = result["test"]["reports"][2], result["test"]["against_start"]
    assert against["difference"]["mean"] == pytest.approx(tuned["score"] - before) != 0
    assert result["test"]["verdict"].startswith("Against the starting variant: +")
    metrics = client.get_run(result["run_id"]).data.metrics
    assert metrics["gain_over_start"] == against["difference"]["mean"]
    assert metrics["fails_concept_coverage"] == tuned["check_failures"]["concept_coverage"]
    said = cli(*command, "--no-track").out
    assert said.index("Against the starting variant") < said.index("Chosen:") < said.index("Draft fails")
