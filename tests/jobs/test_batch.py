"""A file's rows against kill -9 and a dead server, and jobs against a full disk."""

import csv
import json
import re
import resource
import subprocess
import threading
from pathlib import Path

import pytest
from support.engine import Scripted
from support.files import REDRAFT, write_rows, write_task
from support.server import Fault
from support.writer import concepts_task, rows, writer

import redraft
from redraft import Budget
from redraft.evaluation.report import RowResult
from redraft.jobs import refine
from redraft.jobs.row_files import writing_rows
from redraft.models.meter import OUTAGE_REQUESTS, current_meter
from redraft.tasks.rows import Shape, read_rows
from redraft.variants import results


def numbered(count):
    return [{"concepts": [*row["concepts"], f"n{n}"]} for n, row in enumerate(rows(count))]


def test_a_killed_run_resumes_with_no_row_lost_or_doubled_and_no_finished_call_repeated(cli, serve):
    reached = threading.Event()

    def signals(messages):
        if len(server.requests) >= 150:
            reached.set()
        return writer(messages)

    server, data = serve(signals), numbered(300)
    command = ["run", write_task(), "--data", write_rows("in.jsonl", data), "--out", "out.jsonl", *server.flags]
    with subprocess.Popen([*REDRAFT, *command], stderr=subprocess.DEVNULL) as process:
        assert reached.wait(120)
        process.kill()
    assert not Path("out.jsonl").exists()
    assert cli(*command).status == 0
    assert [json.loads(line)["inputs"] for line in Path("out.jsonl").read_text().splitlines()] == data
    assert 600 <= len(server.requests) <= 600 + 8
    assert not list(Path().glob(".*.part"))


@pytest.mark.parametrize("job", ["run", "eval"])
def test_a_server_that_dies_stops_the_job_soon_and_the_same_command_finishes_it(cli, server, job):
    Path("out.jsonl").write_text("good")
    data = write_rows("in.jsonl", numbered(40))
    command = [job, write_task(), "--data", data, "--out", "out.jsonl", "--rounds", 0, "--threads", 1, *server.flags]
    server.script = lambda messages: writer(messages) if len(server.requests) <= 10 else Fault(503)
    failed = cli(*command)
    assert (failed.status, Path("out.jsonl").read_text(), "Score" in failed.out) == (1, "good", False)
    assert len(set(map(str, server.requests))) == 10 + OUTAGE_REQUESTS
    server.script = writer
    server.bodies.clear()
    finished = cli(*command)
    assert (finished.status, "Resuming" in finished.err, len(server.requests)) == (0, True, 30)
    assert len(Path("out.jsonl").read_text().splitlines()) == 40


@pytest.mark.parametrize("job", ["run", "eval"])
@pytest.mark.parametrize("reply", [Fault(500), Fault(400), ""], ids=["outage", "rejected", "empty"])
def test_a_job_with_many_failed_rows_is_written_beside_a_good_file(cli, server, job, reply):
    Path("out.jsonl").write_text("good")
    data = write_rows("in.jsonl", numbered(6))
    server.script = lambda messages: reply if re.search("n[01]", messages[-1]["content"]) else writer(messages)
    result = cli(job, write_task(), "--data", data, "--out", "out.jsonl", "--rounds", 0, *server.flags)
    assert (Path("out.jsonl").read_text(), Path("out.partial.jsonl").read_text().count("\n")) == ("good", 6)
    # An empty reply is the program's own fault, so its score is sound.
    sound = (job, reply) == ("eval", "")
    assert (result.status, "Score" in result.out) == (0 if sound else 1, sound)


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_drafts_that_no_critic_read_replace_no_refined_file(cli, server, suffix):
    command = ["run", write_task(), "--data", write_rows("in.jsonl", rows(4)), "--no-cache", *server.flags, "--out"]
    cli(*command, f"out.{suffix}")
    refined = Path(f"out.{suffix}").read_bytes()
    server.script = lambda messages: "" if messages[-1]["content"].startswith("Draft:") else writer(messages)
    result = cli(*command, f"out.{suffix}")
    assert (result.status, Path(f"out.{suffix}").read_bytes()) == (1, refined)
    assert "In 4 rows, an unusable reply ended the refining early. The first: critique: empty reply" in result.out
    assert [cli(*command, f"new.{suffix}").status for _ in range(2)] == [0, 0]


def test_drafts_that_no_critic_read_replace_no_stored_score(cli, server):
    command = ["eval", write_task(), "--no-cache", "--json", *server.flags]
    cli(*command)
    (refined,) = results.stored()
    server.script = lambda messages: "" if messages[-1]["content"].startswith("Draft:") else writer(messages)
    assert cli(*command).json["bad_replies"] == refined.report.n
    assert results.stored() == [refined]


def test_a_wrong_last_row_costs_no_call(cli, server):
    write_rows("in.jsonl", [*rows(3), {"concepts": ""}])
    result = cli("run", write_task(), "--data", "in.jsonl", "--out", "out.csv", *server.flags)
    assert (result.status, "in.jsonl:4" in result.err, server.requests) == (2, True, [])


def test_other_columns_are_kept_and_a_run_that_is_cut_short_replaces_nothing(cli, server):
    command = ["run", write_task(), "--data", write_rows("in.jsonl", rows(4)), "--out", "out.csv", *server.flags]
    cli(*command)
    whole = Path("out.csv").read_text("utf-8-sig")
    assert whole.startswith('concepts,tag,output,status,stop_reason,error\n"anchor, barrel, candle, dragon",r0,We saw')
    assert cli(*command, "--max-calls", 3, "--json").json["out"] == "out.partial.csv"
    assert Path("out.csv").read_text("utf-8-sig") == whole


def test_only_the_latest_replies_stay_in_memory(monkeypatch):
    monkeypatch.setattr(refine, "REMEMBERED_REPLIES", 10)
    held = []
    model = Scripted(lambda messages: held.append(len(current_meter().replies)) or writer(messages))
    task, files = concepts_task(), (Path(write_rows("in.jsonl", numbered(100))), Path("out.jsonl"))
    refine.refine_file(
        redraft.load(task, model.lm), task, *files, limit=None, budget=Budget(), threads=2, on_progress=None
    )
    assert (len(held), max(held) <= 23) == (200, True)


def test_a_full_disk_leaves_the_old_output_and_the_journal_whole(cli, server):
    def nearly_full():
        resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))

    Path("out.jsonl").write_text("old")
    command = [
        "run",
        write_task(),
        "--data",
        write_rows("in.jsonl", numbered(100)),
        "--out",
        "out.jsonl",
        *server.flags,
    ]
    failed = subprocess.run([*REDRAFT, *command], preexec_fn=nearly_full, capture_output=True, text=True)
    assert (failed.returncode, Path("out.jsonl").read_text()) == (1, "old")
    assert re.search(r"out\.jsonl|journal\.db", failed.stderr.splitlines()[-1])
    assert "Traceback" not in failed.stderr
    result = cli(*command, "--json").json
    assert (result["n"], result["errors"]) == (100, 0)
    assert 0 < result["usage"]["paid"]["calls"] < 200


@pytest.mark.parametrize(
    ("cell", "written"),
    [
        *((number, number) for number in ["-5", "+5", "-0.25", "-.5", "-1,234.50", "-4,5", "-1e-3", "-15%", "-$5"]),
        *((formula, f"'{formula}") for formula in ["=1", "-5+A1", "-2-3", "+SUM(A1)", "@x", "\t=1", "- one", "'-5"]),
    ],
)
def test_only_a_formula_gets_an_apostrophe_and_either_is_read_back(cell, written):
    with writing_rows(Path("out.csv"), ["text"], scored=False) as file:
        file.write(RowResult(key="k", inputs={"text": cell}, output=cell, status="ok"))
    with Path("out.csv").open(encoding="utf-8-sig", newline="") as stream:
        assert list(csv.reader(stream))[1][:2] == [written, written]
    assert read_rows(Path("out.csv"), Shape(["text"]))[0]["text"] == cell
