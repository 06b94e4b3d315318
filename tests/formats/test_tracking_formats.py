"""What tracking keeps under `REDRAFT_HOME`. Add samples; never rewrite them."""

import json
import shutil
from pathlib import Path

from support.raters import write_support_task

import redraft
from redraft.tracking.running import Note
from redraft.variants import library

HERE = Path(__file__).parent


def test_a_pending_compile_uploads_with_its_name_and_its_timed_spans(cli, home, client):
    (home / "pending").mkdir()
    record = json.loads(Path(shutil.copy(HERE / "v2/pending.json", home / "pending")).read_text())
    (run_id,) = cli("upload", "--json").json["run_ids"]
    run = client.get_run(run_id).info
    (trace,) = client.search_traces(locations=[run.experiment_id], run_id=run_id)
    (root,) = record["spans"].values()
    assert (run.run_name, min(span.start_time_ns for span in trace.data.spans)) == ("short", root["start"])


def test_a_served_trace_that_was_kept_on_disk_uploads(cli, home, client):
    (folder := home / "pending/traces/any").mkdir(parents=True)
    record = json.loads(Path(shutil.copy(HERE / "v1/trace.json", folder)).read_text())
    assert cli("upload", "--json").json["traces"] == 1
    assert client.get_trace(record["id"]).data.spans[0].outputs == record["root"]["outputs"]


def test_a_name_and_the_note_of_a_running_compile_open(home):
    (home / "names").mkdir(parents=True)
    shutil.copy(HERE / "v1/name.json", home / "names")
    assert [given.name for given in library.names("concepts")] == ["short"]
    assert Note.model_validate_json((HERE / "v1/running.json").read_bytes()).run_id == "c" * 32


def test_what_a_released_compile_left_behind_opens(cli, home, client):
    compiled = HERE / "v2/compile"
    variant_id = json.loads((compiled / "variant.json").read_text())["id"]
    for folder, name in {"pending": "pending", "names": "name", "results": "result"}.items():
        (home / folder).mkdir()
        shutil.copy(compiled / f"{name}.json", home / folder / f"{variant_id}-sample.json")
    assert redraft.Variant.load(compiled / "variant.json").id == variant_id
    assert [(given.name, given.variant) for given in library.names("concepts")] == [("released", variant_id)]
    assert [entry.variant for ranking in redraft.compare() for entry in ranking.entries] == [variant_id]
    (run_id,) = cli("upload", "--json").json["run_ids"]
    assert client.get_run(run_id).data.params["variant"] == variant_id
    assert Note.model_validate_json((compiled / "running.json").read_bytes()).run_id == "c" * 32


def test_a_released_judge_is_read_in_beside_its_task():
    path = write_support_task()
    shutil.copy(HERE / "v2/compile/support.judge.json", ".")
    assert "Reward an apology." in redraft.Task.load(path).definition.model_dump_json()
