"""A few real steps of each kind on a small SmolLM2, taught by a scripted model."""

import json
import os
import re
import shutil
from pathlib import Path
from statistics import fmean

import pytest
from support.engine import Scripted
from support.files import COVERAGE, write_rows, write_task
from support.writer import rows

import redraft
from redraft import Task

pytestmark = [pytest.mark.real_model, pytest.mark.usefixtures("small_model_only")]
QUICK = {"train_rows": 4, "limit": 4, "learning_rate": 1e-3, "track": False}


@pytest.fixture(autouse=True)
def shared_home(home, monkeypatch, tmp_path_factory):
    if not os.environ.get("CI"):
        pytest.importorskip("trl")
    monkeypatch.setenv("REDRAFT_HOME", str(tmp_path_factory.getbasetemp() / "real-model-home"))


@pytest.fixture
def task():
    return write_task(f"reply_tokens = 24\n{COVERAGE}", count=12)


def falls(losses):
    return fmean(losses[-2:]) < 0.8 * fmean(losses[:2])


def test_star_resumes_from_its_checkpoint_and_the_folder_runs_anywhere(task, cli, monkeypatch, real_model):
    steps = []

    def watch(progress):
        if progress.stage.startswith("Training"):
            steps.append(progress.done)
            if steps == [1, 2, 3, 4, 5, 6]:
                raise KeyboardInterrupt

    def train():
        return redraft.train(
            "star", task, real_model, teacher=Scripted().lm, epochs=8, iterations=1, on_progress=watch, **QUICK
        )

    with pytest.raises(KeyboardInterrupt):
        train()
    trained = train()
    losses = trained.stages[0].learned.losses
    assert (steps[6], len(losses), falls(losses)) == (6, 8, True)
    assert trained.stages[0].learned.model.source() != redraft.connect(real_model).source()
    steps.clear()
    assert (train().variant, steps) == (trained.variant, [])

    shutil.move("trained", "moved")
    monkeypatch.setenv("REDRAFT_HOME", str(Path("other-home").resolve()))
    answer = cli("run", "moved/variant.json", "--input", "concepts=moon, tide, sand, crab", "--json")
    assert answer.json["output"].startswith("We saw "), answer.err


def test_dpo_after_a_warm_up(cli, serve, real_model):
    # The warm-up is too short to teach which word to name, so the student's own drafts are left to reject.
    task = write_task('label = "word"\nmetric = "exact_match"\nreply_tokens = 12\n[draft]\nexamples = "short.jsonl"')
    write_rows("task/short.jsonl", [{"concepts": [word, "moon"], "output": word} for word in ("sun", "sea", "sky")])
    write_rows("task/rows.jsonl", [{**row, "word": row["concepts"][2]} for row in rows(12)])
    server = serve(lambda messages: re.search("Concepts: (.*)", messages[-1]["content"])[1].split(", ")[2])
    command = ["train", "dpo", task, "--model", real_model, "--teacher", *server.flags[1:], "--warm-up", "--rounds", 0]
    rate = 2e-4 if "135M" in real_model else 3e-4
    result = cli(*command, "--epochs", 3, "--learning-rate", rate, "--no-track", "--json")
    assert result.status == 0, result.err
    warm_up, pairs = result.json["stages"]
    assert warm_up["losses"][-1] < warm_up["losses"][0]
    # With the warmed model as its reference, DPO starts at ln 2.
    assert pairs["losses"][0] == pytest.approx(0.693, abs=0.01)
    assert pairs["losses"][-1] < 0.8 * pairs["losses"][0]
    assert [file.name for file in Path("trained").glob("*.gguf")] == [result.json["model"].removeprefix("local:")]
    report = cli("eval", "trained/variant.json", "--json").json
    assert report["n"] > report["errors"]
    assert (report["score"], report["usage"]["paid"]["calls"]) == (result.json["test"]["reports"][1]["score"], 0)


def test_a_step_scorer_that_magicore_can_use(real_model):
    solutions = [
        {"q": f"What is {n} + 1?", "steps": ["Add one.", f"It is {n + 1 + n % 2}."], "label": n % 2 * 2 - 1}
        for n in range(12)
    ]
    task = Task("sums", "Solve it.", ["q"], label="a", metric="numeric_match")
    trained = redraft.train("prm", task, real_model, steps=write_rows("steps.jsonl", solutions), epochs=5, **QUICK)
    assert falls(trained.stages[0].learned.losses)
    assert (trained.held_out.trained.n, trained.held_out.trained.errors) == (4, 0)
    assert json.loads(Path("trained/variant.json").read_text())["settings"]["scorer"] == trained.model
    solver = Scripted(lambda messages: "Add one.\nIt is 3.")
    trajectory = redraft.load(task, solver.lm, method="magicore", scorer=trained.model)(q="What is 2 + 1?")
    assert [0 < score < 1 for score in trajectory.attempts[0].step_scores] == [True, True]
