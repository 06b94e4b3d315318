"""A compile's verdict and its file, when things go wrong."""

import itertools
from pathlib import Path

import pytest
from dspy import lm15
from support.engine import Scripted
from support.files import write_task
from support.server import Fault
from support.writer import APPROVE, concepts_task, rows, step_of, writer

import redraft
from redraft import InputError
from redraft.core.errors import BadReplyError, ModelError
from redraft.jobs.outputs import sole_writer
from redraft.metrics.coverage import concept_coverage
from redraft.models.sender import TRIES

QUICK = {"track": False, "baselines": False, "search_calls": 60}
FLAGS = ["--no-track", "--no-baselines", "--search-calls", 60]


def about(messages, some_rows):
    return any(", ".join(row["concepts"]) in messages[-1]["content"] for row in some_rows)


def test_rows_that_met_a_brief_outage_are_tried_again():
    failures = itertools.count()

    def briefly_down(messages):
        return lm15.ServerError("down") if next(failures) < 2 * TRIES else writer(messages)

    model = Scripted(briefly_down)
    report = redraft.evaluate(concepts_task(), model.lm, threads=1)
    sound = redraft.evaluate(concepts_task(), Scripted().lm)
    assert (report.errors, report.scores, report.usage.calls) == (0, sound.scores, sound.usage.calls)


def test_an_outage_of_the_drafts_alone_is_no_gain():
    task, tries = concepts_task(test=70), {}

    def fails_for_a_while(messages):
        if step_of(messages) == "draft" and about(messages, task.splits.test[:7]):
            tries[messages[-1]["content"]] = count = tries.get(messages[-1]["content"], 0) + 1
            if count <= 2 * TRIES:
                return lm15.ServerError("down")
        return APPROVE if step_of(messages) == "critique" else writer(messages)

    held_out = redraft.compile(task, Scripted(fails_for_a_while).lm, **QUICK).held_out
    assert {report.n for report in held_out.reports} == {63}
    assert (held_out.gain.mean, held_out.untuned.score) == (0, held_out.draft.score)


def test_a_judge_that_fails_on_an_attempt_costs_the_row_only_if_it_was_picked():
    def judge_of(readable):
        def judge(row, output):
            score = concept_coverage(row, output)
            if output.startswith("We saw") and not readable(score):
                raise BadReplyError("the judge's reply is unreadable")
            return score

        return redraft.evaluate(concepts_task(metric=judge, feedback="checks"), Scripted().lm)

    of_drafts, of_outputs = judge_of(lambda score: score.passed), judge_of(lambda score: not score.passed)
    assert (of_drafts.errors, of_drafts.score) == (0, 1)
    assert any(len(row.trajectory.attempts) > 1 for row in of_drafts.rows)
    assert (of_outputs.lost, of_outputs.scores, of_outputs.summary()["score"]) == (12, [], None)


def test_a_compile_that_fails_after_its_search_keeps_both_variants_and_the_same_command_finishes(cli, server):
    command = ["compile", write_task(), *FLAGS, *server.flags]
    cli(*command, "--method", "draft")
    old, tested = Path("variant.json").read_text(), redraft.Task.load("task").splits.test[:3]
    server.script = lambda m: Fault(500) if step_of(m) == "critique" and about(m, tested) else writer(m)
    failed = cli(*command)
    assert (failed.status, Path("variant.json").read_text()) == (1, old)
    assert "No verdict" in failed.out
    assert "variant.partial.json" in failed.out
    server.script = writer
    finished = cli(*command)
    (kept,) = Path().glob("variant.*.json")
    assert (finished.status, kept.read_text(), "Resuming" in finished.err) == (0, old, True)
    assert f"is now in {kept}" in finished.err
    assert "Resuming" not in cli(*command).err
    assert list(Path().glob("variant.*.json")) == [kept]


def test_a_judge_that_reads_no_draft_is_blamed_and_not_the_drafter():
    def judge(row, output):
        if output.startswith("We saw"):
            raise BadReplyError("the judge's reply is unreadable")
        return 0

    with pytest.raises(ModelError, match="no draft could be scored: the judge's"):
        redraft.compile(concepts_task(metric=judge), Scripted().lm, **QUICK)


def test_a_compile_with_no_rounds_does_not_say_that_refining_lost():
    held_out = redraft.compile(concepts_task(), Scripted().lm, method="draft", **QUICK).held_out
    assert held_out.verdict.startswith("No rounds were allowed, so the variant only drafts.")


def test_a_fault_that_every_rung_shares_is_told_once_with_its_reason(cli, server):
    server.script = lambda m: "" if step_of(m) == "critique" else writer(m)
    said = cli("compile", write_task(), *FLAGS, *server.flags).out
    assert "untuned: 12 replies were unusable, and the last good attempt was kept. The first: critique: empty" in said
    tested = redraft.Task.load("task").splits.test[:1]
    server.script = lambda m: "" if about(m, tested) else writer(m)
    said = cli("compile", "variant.json", *FLAGS, *server.flags, "--no-cache").out
    assert (said.count("failed and scored 0"), "draft, untuned, tuned: 1 row failed" in said) == (1, True)
    assert "the prompts of the variant that this compile started from" in said


def test_compare_says_which_results_an_edited_metric_left_behind():
    for metric in (lambda row, output: 0, lambda row, output: 1):
        redraft.evaluate(concepts_task(metric=metric), Scripted().lm)
    apart = {r.entries[0].report.score: "ranked apart" in r.verdict for r in redraft.compare()}
    assert apart == {0: True, 1: False}


def test_a_second_compile_to_the_same_file_is_refused_before_any_call():
    model = Scripted()
    with sole_writer(Path("variant.json")), pytest.raises(InputError, match="another run is writing"):
        redraft.compile(concepts_task(), model.lm, out="variant.json", **QUICK)
    assert model.requests == []


@pytest.mark.parametrize("folder", ["compiled", "results"])
def test_a_home_that_cannot_be_written_is_refused_before_any_call(home, folder):
    home.mkdir()
    (home / folder).write_text("Permissions don't stop root, and a file in the folder's place stops anyone.")
    model = Scripted()
    with pytest.raises(InputError, match="Set REDRAFT_HOME"):
        redraft.compile(concepts_task(), model.lm, **QUICK)
    assert model.requests == []


def test_looks_at_a_test_split_are_counted():
    def look(task=None, **options):
        return redraft.compile(task or concepts_task(), Scripted().lm, **QUICK, **options).held_out

    assert [look().looks, look().looks, look(method="draft").looks] == [1, 1, 2]
    assert "This is look 3 at these test rows" in look(feedback="checks").notes[-1]
    assert look(concepts_task(data={"train": rows(12), "dev": rows(16, 12), "test": rows(9, 50)})).looks == 1


def test_a_compile_says_what_its_rows_can_detect_before_it_spends(cli, server):
    said = cli("compile", write_task(count=90), "--dry-run", *server.flags).out
    assert "30 rows can detect a difference of about" in said
    assert server.requests == []


def test_a_dry_run_counts_only_the_test_rows_that_the_cap_covers(cli, server):
    command = ["compile", write_task(count=72), "--no-track", "--json", "--feedback", "checks", *server.flags]
    assert cli(*command, "--dry-run").json["sensitivity"]["rows"] == 24
    planned = cli(*command, "--max-calls", 70, "--dry-run").json["sensitivity"]["rows"]
    tested = cli(*command, "--max-calls", 70).json["test"]["reports"][0]["n"]
    assert tested / 2 <= planned <= 2 * tested < 24


def test_a_baseline_that_does_not_fit_is_named_with_what_it_needs_and_what_is_left(cli, server):
    flags = ["--no-track", "--json", "--feedback", "checks", "--max-calls", 100, *server.flags]
    result = cli("compile", write_task(count=72), *flags).json
    rows = result["test"]["reports"][0]["n"]
    left = 100 - result["search"]["spent"]["calls"] - result["test"]["spent"]["calls"]
    cause = f"it may need {2 * rows} calls for {rows} test rows, and the budget had {left} left."
    assert f'The baseline "generic feedback" is left out: {cause}' in result["test"]["notes"]
