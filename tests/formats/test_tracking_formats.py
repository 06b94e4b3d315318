"""What tracking keeps under `REDRAFT_HOME`. Add samples; never rewrite them."""

import json
import shutil
from pathlib import Path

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


def test_a_name_and_the_note_of_a_running_compile_open(home):
    (home / "names").mkdir(parents=True)
    shutil.copy(HERE / "v1/name.json", home / "names")
    assert [given.name for given in library.names("concepts")] == ["short"]
    assert Note.model_validate_json((HERE / "v1/running.json").read_bytes()).run_id == "c" * 32
