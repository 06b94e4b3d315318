"""MLflow's scorers, judges, datasets and `evaluate`, as parts of a task."""

import json

import mlflow
import pytest
from mlflow.entities import Feedback
from mlflow.genai import make_judge, scorer
from mlflow.genai.datasets import create_dataset
from support.engine import Scripted
from support.files import write_task
from support.server import Fault
from support.writer import concepts_task, rows

import redraft
from redraft.core.errors import ModelError
from redraft.tracking.store import tracking_uri

ROW = {"concepts": ["moon", "tide"], "tag": "r1"}
COVERS = """
from mlflow.entities import Feedback
from mlflow.genai import scorer

@scorer
def covers(inputs, outputs):
    missing = [concept for concept in inputs["concepts"] if concept not in outputs]
    return Feedback(value=not missing, rationale=f"Missing: {', '.join(missing)}.")
"""


def returning(value):
    return scorer(lambda outputs: value, name="fixed")


def judge_at(server, instructions="Is {{ outputs }} good?"):
    url = f"{server.url}/chat/completions"
    return make_judge("good", instructions, model="openai:/scripted", feedback_value_type=bool, base_url=url)


@pytest.fixture
def tracker(client, monkeypatch):
    """MLflow's own functions use the same store."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri())


def test_a_scorer_in_a_task_file_steers_the_loop_with_its_rationale():
    task = write_task('[[checks]]\nuse = "rules.py:covers"', code=COVERS)
    report = redraft.evaluate(task, Scripted().lm, limit=4)
    assert min(row.attempt_scores[0] for row in report.rows) == 0
    assert report.score == 1


@pytest.mark.parametrize(
    ("value", "options", "score"),
    [
        ("yes", {}, 1),
        (False, {}, 0),
        (Feedback(value=0.25), {}, 0.25),
        (4, {"scale": [1, 5]}, 0.75),
        ([Feedback("tone", True), Feedback("truth", "no")], {}, 0.5),
    ],
)
def test_a_scorers_value_is_a_score(value, options, score):
    assert concepts_task(metric={"use": returning(value), **options}).metric(ROW, "text").value == score


def test_a_mark_with_no_scale_is_refused():
    with pytest.raises(redraft.InputError, match=r"fixed returned 4.*scale = \[1, 5\]"):
        concepts_task(metric=returning(4)).metric(ROW, "text")


def test_the_label_is_an_expectation_of_the_metric_and_never_of_a_check():
    seen = []
    spy = scorer(lambda inputs, expectations: seen.append((inputs, expectations)) or True, name="spy")
    task = concepts_task(label="tag", metric=spy, checks=[spy])
    task.metric(ROW, "text")
    task.checks[0](ROW, "text")
    inputs = {"concepts": ROW["concepts"]}
    assert seen == [(inputs, {"tag": "r1", "expected_response": "r1"}), (inputs, None)]


def test_a_judge_is_asked_once_for_a_text_and_its_failure_is_no_score(serve, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    server = serve(lambda messages: json.dumps({"result": False, "rationale": "Too dull."}))
    metric = concepts_task(metric=judge_at(server)).metric
    assert [metric(ROW, "text").feedback for _ in range(2)] == ["Too dull."] * 2
    assert len(server.requests) == 1
    server.script = lambda messages: Fault(401, f"{server.url} refuses")
    with pytest.raises(ModelError, match="good failed") as failure:
        metric(ROW, "another text")
    assert str(server.server_port) not in str(failure.value)


def test_a_judges_calls_are_billed_and_stop_at_the_cap(serve, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    judge, drafter = serve(lambda messages: json.dumps({"result": True, "rationale": "Fine."})), serve()
    model = redraft.connect("small", api_base=drafter.url, price={"small": (0, 0), "openai/scripted": (3, 15)})
    task, budget = concepts_task(metric=judge_at(judge)), redraft.Budget(max_calls=8, max_cost=1)
    report = redraft.evaluate(task, model, rounds=0, threads=1, budget=budget)
    billed = sum(3 * usage["prompt_tokens"] + 15 * usage["completion_tokens"] for _, usage in judge.billed) / 1e6
    assert (len(judge.billed), len(drafter.billed), report.usage.cost) == (4, 4, pytest.approx(billed))


def test_an_edited_scorer_or_judge_is_another_metric(server):
    metrics = [returning(0), returning(1), judge_at(server), judge_at(server, "Is {{ outputs }} short?")]
    hashes = [tuple(concepts_task(metric=metric).scoring_code) for metric in metrics]
    assert len(set(hashes)) == 4
    assert tuple(concepts_task(metric=judge_at(server)).scoring_code) == hashes[2]


def test_a_dataset_is_data_and_a_variant_keeps_its_rows_when_the_dataset_grows(cli, server, tracker):
    def records(part):
        return [{"inputs": {"concepts": row["concepts"]}, "expectations": {"tag": row["tag"]}} for row in part]

    dataset = create_dataset("sentences", experiment_id="0").merge_records(records(rows(12)))
    splits = concepts_task(data=dataset, label="tag").splits
    assert sorted((row for part in splits for row in part), key=str) == sorted(rows(12), key=str)
    task, quick = write_task(), [*server.flags, "--method", "draft", "--json"]
    assert cli("eval", task, "--data", "mlflow:sentences", *quick).json["n"] == 12
    assert "no evaluation dataset named 'other'" in cli("eval", task, "--data", "mlflow:other", *quick).err
    task.write_text(task.read_text().replace("rows.jsonl", "mlflow:sentences"))
    assert cli("compile", task, "--no-track", "--no-baselines", *quick).status == 0
    dataset.merge_records(records(rows(12, 12)))
    assert cli("eval", "variant.json", *quick).json["n"] == len(splits.test) < cli("eval", task, *quick).json["n"]


def test_a_variant_is_a_predict_fn_of_mlflows_evaluate(tracker):
    @scorer
    def covers(inputs, outputs):
        return all(concept in outputs for concept in inputs["concepts"])

    data = [{"inputs": {"concepts": row["concepts"]}} for row in rows(3)]
    predict = redraft.predict_fn(concepts_task(feedback="checks"), Scripted().lm)
    assert mlflow.genai.evaluate(data=data, predict_fn=predict, scorers=[covers]).metrics["covers/mean"] == 1
