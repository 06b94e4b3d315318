"""Two homes and one store: names, ids, the files that checks need, experiments and ratings."""

import json
import shutil
from pathlib import Path

import mlflow
import pytest
from mlflow.entities import AssessmentSource
from support.engine import Scripted
from support.files import write_task
from support.writer import concepts_task

import redraft
from redraft.tracking.experiments import create_run, experiment_id, experiments_to_search
from redraft.tracking.recorder import recording
from redraft.tracking.registry import open_alias
from redraft.tracking.traces import TraceRecord, log_traces
from redraft.variants.state import capture

READS_TWO_FILES = """
from pathlib import Path

def allowed(inputs, output):
    here = Path(__file__).parent
    return not set(output.split()) & {(here / "listed.txt").read_text(), (here / "unlisted.txt").read_text()}
"""


def served(client, *concepts, replies=None, rounds=1):
    """Runs a program on each concept, and logs the traces as `serve` would."""
    task = concepts_task()
    program = redraft.load(task, (Scripted(replies) if replies else Scripted()).lm, rounds=rounds)
    calls = []
    for concept in concepts:
        with recording("served") as root:
            trajectory = program(concepts=[concept])
        calls.append((TraceRecord.of(capture(task, program), root, {"concepts": [concept]}, trajectory), trajectory))
    log_traces(client, experiment_id(client, "concepts"), [record for record, _ in calls])
    return calls


@pytest.fixture
def move_to(client, monkeypatch):
    """Moves to an empty home and folder, on the same tracker."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)

    def move(folder):
        Path(folder).mkdir()
        monkeypatch.chdir(folder)
        monkeypatch.setenv("REDRAFT_HOME", str(Path("home").resolve()))

    return move


def test_a_teammate_finds_a_variant_by_its_name_or_any_id_in_any_experiment(cli, client, move_to, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_EXPERIMENT_NAME", "ada")
        task = concepts_task(test=2, feedback="checks")
        compiled = redraft.compile(task, Scripted().lm, name="short", search_calls=40, baselines=False)
    run, variant = client.get_run(compiled.run_id), compiled.variant
    assert (client.get_experiment(run.info.experiment_id).name, run.info.run_name) == ("ada", "short")
    assert list(run.data.metrics)[:5] == ["score", "gain", "gain_low", "gain_high", "cost"]
    view = json.loads(client.get_experiment(run.info.experiment_id).tags["mlflow.sharedViewState.redraft"])
    logged = {f"{kind}.`{name}`" for kind in ("metrics", "params") for name in getattr(run.data, kind)}
    # A scripted model has no price, so this run has no dollars.
    columns = set(json.loads(view["state"])["selectedColumns"]) - {"metrics.`dollars_per_1000_rows`"}
    assert {"params.`model`", "params.`tuned`"} < columns < logged
    assert f"short {variant.id}" in [entry.label for entry in redraft.compare()[0].entries]
    move_to("ben")
    (ranking,) = redraft.compare("concepts")
    assert f"short {variant.id}" in [entry.label for entry in ranking.entries]
    model_id = run.data.tags["redraft.model"]
    for target in ("concepts/short", variant.name, variant.id[:8], compiled.run_id[:8], model_id):
        assert cli("show", target, "--json").json["variant"] == variant.id
    (draft,) = [entry.variant for entry in ranking.entries if entry.label.startswith("draft")]
    assert cli("show", draft, "--json").json["method"] == "draft"
    assert "short" in cli("show", "concepts/shrot").err
    assert "concepts" in cli("compare", "concept").err
    client.delete_run(compiled.run_id)
    move_to("cleo")
    assert cli("compare", "concepts").status == 2


def test_a_variant_brings_the_files_it_lists_and_names_another_before_any_call(cli, server, move_to):
    task = write_task('needs = ["listed.txt"]\n[[checks]]\nuse = "rules.py:allowed"', code=READS_TWO_FILES)
    for name in ("listed.txt", "unlisted.txt"):
        Path("task", name).write_text("banned")
    quick = ["--no-baselines", "--limit", 1, "--rounds", 1]
    assert "imports or reads unlisted.txt" in cli("compile", task, "--name", "v1", *quick, *server.flags).err
    shutil.rmtree("task")
    move_to("ben")
    server.bodies.clear()
    command = ["run", "concepts/v1", "--input", "concepts=moon", "--trust-code", *server.flags]
    refused = cli(*command)
    assert (refused.status, "unlisted.txt, which did not come" in refused.err, server.requests) == (2, True, [])
    (brought,) = Path("home").rglob("listed.txt")
    shutil.copy(brought, brought.with_name("unlisted.txt"))
    assert cli(*command).status == 0
    assert "rows don't come with it" in cli("compile", "concepts/v1", "--trust-code", *server.flags).err


def test_feedback_is_each_persons_last_rating_with_their_comments(cli, client, move_to):
    calls = served(client, "moon", "=tide")
    first, second = (record.id for record, _ in calls)
    assert "no rated trace" in cli("feedback", "concepts", "--out", "ratings.jsonl").err
    ada, judge = AssessmentSource("HUMAN", "ada"), AssessmentSource("LLM_JUDGE", "model")
    for trace_id, name, value, source, rationale in [
        (first, "good", True, ada, None),
        (first, "good", False, ada, "Too short."),
        (first, "note", "And dull.", ada, None),
        (first, "good", True, judge, None),
        (second, "good", "up", None, None),
        (second, "stars", 4, ada, None),
    ]:
        mlflow.log_feedback(trace_id=trace_id, name=name, value=value, source=source, rationale=rationale)
    move_to("ben")
    assert "stars (1)" in cli("feedback", "concepts", "--out", "ratings.jsonl").err
    rows = {row["trace_id"]: row for row in map(json.loads, Path("ratings.jsonl").read_text().splitlines())}
    assert {trace_id: (row["concepts"], row["rating"], row["comment"]) for trace_id, row in rows.items()} == {
        first: (["moon"], False, "Too short.\nAnd dull."),
        second: (["=tide"], True, ""),
    }
    assert rows[first]["output"] == calls[0][1].output
    assert [row["rating"] for row in redraft.feedback("concepts", "stars.csv", question="stars")] == [4]
    assert "'=tide" in Path("stars.csv").read_text()
    Path("mine.csv").write_text("concepts\nmoon\n")
    assert cli("feedback", "concepts", "--out", "mine.csv").status == 0
    assert [path.read_text() for path in Path().glob("mine.*.csv")] == ["concepts\nmoon\n"]


@pytest.mark.parametrize("output", ['{"queue":"billing", "output":1}', "1.50"])
def test_feedback_gives_an_output_that_is_json_as_it_was_written(client, move_to, output):
    ((record, _),) = served(client, "moon", replies=[output], rounds=0)
    mlflow.log_feedback(trace_id=record.id, name="good", value=True)
    assert [row["output"] for row in redraft.feedback("concepts")] == [output]


def test_a_rating_of_a_step_is_no_rating_of_the_output(client, move_to):
    ((record, _),) = served(client, "moon")
    root, draft, *_ = sorted(client.get_trace(record.id).data.spans, key=lambda span: span.start_time_ns)
    mlflow.log_feedback(trace_id=record.id, span_id=root.span_id, name="good", value=True)
    mlflow.log_feedback(trace_id=record.id, span_id=draft.span_id, name="good", value=False)
    mlflow.log_feedback(trace_id=record.id, span_id=draft.span_id, name="note", value="A poor draft.")
    assert [(row["rating"], row["comment"]) for row in redraft.feedback("concepts")] == [(True, "")]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "{url}"),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "{url}/traces"),
        ("OTEL_SDK_DISABLED", "true"),
        ("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "5"),
        ("MLFLOW_TRACE_SAMPLING_RATIO", "0"),
    ],
)
def test_the_applications_own_tracing_settings_cost_no_trace(client, server, monkeypatch, name, value):
    monkeypatch.setenv(name, value.format(url=server.url))
    ((record, trajectory),) = served(client, "moon")
    assert client.get_trace(record.id).data.spans[0].outputs == trajectory.output


def test_a_trace_that_is_sent_twice_is_stored_once(client):
    ((record, trajectory),) = served(client, "moon")
    log_traces(client, experiment := experiment_id(client, "concepts"), [record])
    (trace,) = client.search_traces(locations=[experiment])
    assert (len(trace.data.spans), trace.info.token_usage["total_tokens"]) == (5, trajectory.usage.tokens)


def test_a_served_trace_has_real_times_and_model_calls_inside_its_steps(client):
    ((record, trajectory),) = served(client, "moon")
    root, spans = record.root, sorted(client.get_trace(record.id).data.spans, key=lambda span: span.start_time_ns)
    assert [span.name for span in spans if span.span_type == "TASK"] == ["draft", "critique"]
    top, draft, model = spans[:3]
    assert (top.start_time_ns, top.end_time_ns) == (root.start, root.end)
    assert (draft.parent_id, model.parent_id) == (top.span_id, draft.span_id)
    assert model.start_time_ns < model.end_time_ns <= draft.end_time_ns
    assert model.get_attribute("mlflow.chat.tokenUsage")["total_tokens"] == trajectory.usage.steps["draft"].tokens


def test_a_trace_with_no_model_spans_still_has_its_tokens(client):
    task = concepts_task()
    program = redraft.load(task, Scripted().lm, rounds=1)
    trajectory = program(concepts=["moon"])
    with recording("served") as root:
        record = TraceRecord.of(capture(task, program), root, {"concepts": ["moon"]}, trajectory)
    log_traces(client, "0", [record])
    assert client.get_trace(record.id).info.token_usage["total_tokens"] == trajectory.usage.tokens > 0


def test_the_experiment_that_the_caller_set_is_used(client, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", theirs := client.create_experiment("theirs"))
    assert client.get_run(create_run(client, "concepts", "first")).info.experiment_id == theirs


def test_databricks_rules_for_experiments_and_registered_names(client):
    class InDatabricks:
        """The local store under Databricks' address. Nothing leaves this machine."""

        tracking_uri = "databricks"

        def __getattr__(self, name):
            return getattr(client, name)

    there = InDatabricks()
    assert {experiment_id(there, "concepts"): "/Shared/redraft-concepts"} == experiments_to_search(there)
    assert open_alias(there, "main.ml.concepts@production").reference == "main.ml.concepts@production"
    for reference in (None, "concepts@production", "main.ml.concepts@latest"):
        with pytest.raises(redraft.InputError, match=r"CATALOG\.SCHEMA\.NAME"):
            open_alias(there, reference, "concepts")
