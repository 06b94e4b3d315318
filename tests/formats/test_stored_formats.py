"""What users stored with a release opens in every later one. Add samples; never rewrite them."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from dspy import lm15
from dspy.adapters import Prompt
from support.engine import Scripted

import redraft
from redraft.models.dspy_internals import build_request, response_text
from redraft.models.journal import Journal
from redraft.models.metered import MeteredLM

V1 = Path(__file__).parent / "v1"
ID = "bde973bbdacf"
CONCEPTS = ["moon", "tide", "sand", "crab"]


def test_a_task_file_keeps_its_meaning_and_its_split():
    task = redraft.Task.load(V1 / "task.toml")
    stored = json.loads((V1 / "result.json").read_text())["report"]["rows"]
    assert task.definition == redraft.Variant.load(V1 / "variant.json").task
    assert [row["concepts"] for row in task.splits.test] == [row["inputs"]["concepts"] for row in stored]


def test_a_variant_keeps_its_id_and_runs():
    assert redraft.Variant.load(V1 / "variant.json").id == ID
    output = redraft.load(V1 / "variant.json", Scripted().lm)(concepts=CONCEPTS).output
    assert all(concept in output for concept in CONCEPTS)


def test_a_variant_of_another_method_and_a_memory_still_run():
    shutil.copy(V1 / "lessons.jsonl", ".")
    model = Scripted()
    program = redraft.load(V1 / "reflexion.json", model.lm, trust_code=True, rounds=1)
    assert program(concepts=CONCEPTS).stop_reason == "checks_passed"
    assert model.requests[0][-1]["content"].endswith("Lesson from a like case: Missing: reed.")


def test_a_compile_that_mlflow_missed_can_still_be_uploaded(cli, home, client):
    (home / "pending").mkdir()
    shutil.copy(V1 / "pending.json", home / "pending")
    (run_id,) = cli("upload", "--json").json["run_ids"]
    assert client.get_run(run_id).data.params["variant"] == redraft.Variant.load(V1 / "reflexion.json").id
    assert not list((home / "pending").iterdir())


def test_a_journal_still_answers():
    with closing(sqlite3.connect("journal.db")) as database:
        database.executescript((V1 / "journal.sql").read_text())
    silent = MeteredLM(Scripted([]).lm, name="scripted", source=lambda: "sample", journal=Journal(Path("journal.db")))
    system, *turns = json.loads((V1 / "requests.json").read_text())[0]
    messages = [getattr(lm15.Message, turn["role"])(turn["content"]) for turn in turns]
    request = build_request(silent, Prompt(system=system["content"], messages=messages), silent.options(0, 64))
    assert "moon" in response_text(silent(request))


def test_a_result_still_pairs_with_a_new_one(home):
    (home / "results").mkdir(parents=True)
    shutil.copy(V1 / "result.json", home / "results" / f"{ID}-sample.json")
    redraft.evaluate(V1 / "task.toml", Scripted().lm)
    (ranking,) = redraft.compare()
    assert (ranking.entries[0].variant, ranking.entries[0].report.score, len(ranking.entries)) == (ID, 1, 2)


def test_training_rows_still_export(cli):
    rows = [json.loads(line) for line in cli("export", V1 / "pairs.rows.json", "--format", "trl").out.splitlines()]
    assert [(row["prompt"][-1]["content"], row["chosen"][0]["content"]) for row in rows] == [
        ("Concepts: moon, tide", "The moon pulls the tide.")
    ]
