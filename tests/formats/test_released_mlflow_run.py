"""`v1/mlflow_run.json` is a compile's run as the first release logged it, read back through MLflow's client."""

import json
from pathlib import Path

import mlflow
from support.engine import Scripted

import redraft

V1 = Path(__file__).parent / "v1"
SAMPLE = json.loads((V1 / "mlflow_run.json").read_text())


def restore(client):
    """Logs the sample with MLflow's own functions, and returns the ids of its run and its trace."""
    experiment = client.create_experiment(SAMPLE["experiment"], Path("artifacts").resolve().as_uri())
    run, logged = SAMPLE["run"], SAMPLE["model"]
    run_id = client.create_run(experiment, tags=run["tags"]).info.run_id
    params = [mlflow.entities.Param(*pair) for pair in run["params"].items()]
    client.log_batch(run_id, [mlflow.entities.Metric(*pair, 0, 0) for pair in run["metrics"].items()], params)
    model_id = client.create_logged_model(experiment, logged["name"], run_id, logged["tags"], logged["params"]).model_id
    for name, text in logged["files"].items():
        Path("bundle", name).parent.mkdir(parents=True, exist_ok=True)
        Path("bundle", name).write_text(text)
    client.log_model_artifacts(model_id, "bundle")
    client.finalize_logged_model(model_id, "READY")
    client.set_tag(run_id, "redraft.model", model_id)
    client.set_terminated(run_id)
    trace = SAMPLE["trace"]
    mlflow.tracing.reset()  # MLflow's tracer stays with the store that it first used.
    root = client.start_trace("self-refine", inputs=trace["inputs"], tags=trace["tags"], experiment_id=experiment)
    client.end_trace(root.trace_id, trace["outputs"])
    mlflow.flush_trace_async_logging()
    return run_id, root.trace_id


def test_a_released_run_opens_compares_with_a_new_result_and_gives_its_ratings(cli, client, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    run_id, trace_id = restore(client)
    variant_id = SAMPLE["run"]["params"]["variant"]
    redraft.evaluate(V1 / "task.toml", Scripted().lm)
    (ranking,) = redraft.compare("sample")
    assert (ranking.entries[0].variant, ranking.entries[0].report.score, len(ranking.entries)) == (variant_id, 1, 2)
    assert [cli("show", target, "--json").json["variant"] for target in (run_id, variant_id[:6])] == [variant_id] * 2
    output = redraft.load(run_id, Scripted().lm, trust_code=True)(**SAMPLE["trace"]["inputs"]).output
    assert output == SAMPLE["trace"]["outputs"]["output"]
    mlflow.log_feedback(trace_id=trace_id, name="good", value=True)
    assert [(row["output"], row["rating"]) for row in redraft.feedback("sample")] == [(output, True)]
