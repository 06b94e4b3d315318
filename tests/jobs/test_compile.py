import json
import signal
import subprocess
import threading
from pathlib import Path

import pytest
from dspy import lm15
from support.engine import Scripted
from support.files import REDRAFT, write_task
from support.writer import concepts_task, revise, rows, sentence, step_of, writer

import redraft
from redraft import Budget, InputError
from redraft.metrics.coverage import concept_coverage


def compile_with(model, task=None, **options):
    return redraft.compile(task or concepts_task(), model.lm, **{"track": False, **options})


def test_the_report_has_the_three_arms_and_the_fair_baselines_on_the_same_rows():
    model = Scripted()
    result = compile_with(model, concepts_task(test=20))
    held_out = result.held_out
    names = ["draft", "untuned", "tuned", "vote of 8", "generic feedback"]
    assert [report.name for report in held_out.reports] == names
    assert len({tuple(row.key for row in report.rows) for report in held_out.reports}) == 1
    assert (held_out.tuned.score, held_out.untuned.score) == (1, held_out.draft.score)
    assert held_out.verdict.startswith("Refining pays")
    assert result.search.spent.calls + held_out.spent.calls == result.usage.paid.calls == len(model.requests)


def test_where_the_search_leaves_the_drafter_alone_a_tuned_one_is_a_baseline():
    held_out = compile_with(Scripted(), tune=["critique"], search_calls=80, limit=4).held_out
    assert (held_out.baselines[-1].name, held_out.drafter_tuned) == ("tuned drafter", False)


def test_it_says_plainly_when_nothing_beat_the_draft():
    result = compile_with(Scripted(), concepts_task(metric=lambda row, output: 0))
    assert result.held_out.verdict.startswith("Refining did not pay")
    assert result.held_out.tuned.calls_per_row == 1


def test_what_a_tuned_drafter_gains_is_not_credited_to_refining():
    def learns_to_draft(messages):
        concepts = messages[-1]["content"].removeprefix("Concepts: ").split(", ")
        if step_of(messages) == "draft":
            return sentence(concepts[: 3 if len(messages) > 2 else 1])
        return writer(messages)

    result = compile_with(Scripted(learns_to_draft), tune=["draft", "critique"], rounds=1, baselines=False)
    assert result.held_out.verdict.startswith(
        "Refining pays: +25.0 [+11.6, +31.3] over the tuned drafter. Together they gain +75.0"
    )


def test_where_the_variant_only_drafts_the_untuned_loop_is_diagnosed(cli, serve):
    server = serve(
        lambda messages: {"critique": revise("Redo."), "refine": "No."}.get(step_of(messages)) or writer(messages)
    )
    said = cli("compile", write_task(), "--feedback", "self", "--no-track", "--no-baselines", *server.flags).out
    assert "lines below describe the untuned loop.\nThe critic's precision" in said
    assert " 0 better (0 fixed)" in said


def test_a_gain_on_few_rows_is_not_called_clear():
    assert compile_with(Scripted(), limit=4).held_out.verdict.startswith("The gain is not clear")


def test_comparable_answers_get_a_vote_as_their_baseline():
    data = [{"q": f"What is {n} and {n}?", "a": 2 * n} for n in range(12)]
    task = redraft.Task("sums", "Add.", ["q"], label="a", metric="numeric_match", data=data)
    assert "vote of 3" in [report.name for report in compile_with(Scripted(lambda m: "4"), task).held_out.baselines]


def test_scrambled_labels_change_no_inference_request():
    def requests(labels):
        def metric(row, output):
            return concept_coverage(row, output).value * (row["tag"] == "r30")

        model = Scripted()
        data = [{**row, "tag": label} for row, label in zip(rows(12, 28), labels, strict=True)]
        task = concepts_task(label="tag", metric=metric, feedback="checks")
        report = redraft.evaluate(variant, model.lm, task=task, data=data, threads=1, feedback=feedback)
        return model.requests, report.scores

    variant = compile_with(Scripted(), baselines=False).variant
    labels = [f"r{n}" for n in range(28, 40)]
    for feedback in ("self", "checks"):  # noqa: B007 (read by `requests`)
        (straight, scores), (scrambled, other_scores) = requests(labels), requests(labels[::-1])
        assert straight == scrambled
        assert scores != other_scores
        assert any(step_of(messages) == "refine" for messages in straight)


def test_the_test_rows_have_no_say_in_the_variant():
    def steps(start):
        data = {"train": rows(12), "dev": rows(16, 12), "test": rows(6, start)}
        variant = compile_with(Scripted(), concepts_task(data=data), baselines=False).variant
        return variant.steps, variant.settings

    assert steps(30) == steps(50)


@pytest.mark.parametrize("budget", [None, Budget(max_calls=150)])
def test_one_seed_gives_one_variant_file_at_any_thread_count(budget):
    for name, threads, seed in [("one", 1, 0), ("four", 4, 0), ("other", 4, 1)]:
        compile_with(Scripted(), out=name, threads=threads, seed=seed, budget=budget, baselines=False)
    assert Path("one").read_bytes() == Path("four").read_bytes() != Path("other").read_bytes()


@pytest.mark.parametrize("budget", [Budget(max_calls=70), Budget(max_calls=200), Budget(max_tokens=30_000)])
def test_one_cap_covers_search_and_report_and_the_report_keeps_its_share(budget):
    model = Scripted()
    result = compile_with(model, concepts_task(test=50, reply_tokens=30), budget=budget)
    assert len(model.requests) <= (budget.max_calls or 10**6)
    assert result.usage.paid.tokens <= (budget.max_tokens or 10**6)
    assert result.held_out.tuned.n >= 2
    assert result.search.stop_reason == "finished"
    # 70 calls pay for five dev rows, which are too few to show that a critic is worth its calls.
    assert result.held_out.gain.mean > 0 or (budget.max_calls, result.variant.settings.rounds) == (70, 0)


@pytest.mark.parametrize("feedback", ["self", "checks"])
@pytest.mark.parametrize("calls", [70, 130, 260])
def test_a_capped_compile_reports_sampling_or_does_not_say_that_refining_pays(calls, feedback):
    task = concepts_task(test=50, feedback=feedback)
    held_out = compile_with(Scripted(), task, budget=Budget(max_calls=calls)).held_out
    sampled = [report.n for report in held_out.baselines if report.name.startswith(("vote of", "best of"))]
    assert sampled == [held_out.tuned.n] or (calls < 260 and "Refining pays" not in held_out.verdict)


def test_a_gain_is_not_credited_to_refining_when_sampling_could_not_be_tested():
    held_out = compile_with(Scripted(), concepts_task(test=20)).held_out
    verdict = held_out.but(baselines=(), lacks_sampling=True).verdict
    assert ("Refining pays" in held_out.verdict, "Refining pays" in verdict) == (True, False)


def test_the_cap_that_a_refusal_names_is_enough():
    with pytest.raises(InputError, match="takes 67"):
        compile_with(Scripted(), budget=Budget(max_calls=66))
    assert compile_with(Scripted(), budget=Budget(max_calls=67)).held_out.tuned.n > 0


def test_a_dry_run_makes_no_call_and_its_bound_holds(cli, server):
    task = write_task()
    plan = cli("compile", task, *server.flags, "--dry-run", "--json").json
    assert (server.requests, Path("variant.json").exists()) == ([], False)
    cli("compile", task, *server.flags, "--no-track")
    assert plan["expected_calls"] / 3 < len(server.requests) <= plan["most_calls"]


def test_a_dry_run_prints_each_stage_and_their_calls_add_up_to_the_search(cli, server):
    command = ["compile", write_task(), *server.flags, "--dry-run", "--search-calls", 333]
    plan, said = cli(*command, "--json").json["plan"], " ".join(cli(*command).out.split())
    assert (sum(plan.values()), len(plan)) == (333, 8)
    assert all(f"{stage} {calls}" in said for stage, calls in plan.items())


def test_a_dry_run_needs_no_weights(cli, home):
    assert "has not been timed here" in cli("compile", "constrained", "--dry-run", "--max-calls", 300).out
    assert not (home / "models").exists()


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_an_ended_compile_resumes_to_the_same_variant_within_the_cap_and_repeats_no_finished_call(cli, serve, ending):
    reached, released = threading.Event(), threading.Event()

    def stalls_at_call_sixty(messages):
        if len(server.requests) == 60:
            reached.set()
            released.wait(60)
        return writer(messages)

    server, unbroken = serve(stalls_at_call_sixty), serve()
    command = ["compile", str(write_task()), "--threads", "1", "--max-calls", "200", "--no-track"]
    with subprocess.Popen([*REDRAFT, *command, *server.flags], stderr=subprocess.PIPE, text=True) as process:
        assert reached.wait(120)
        process.send_signal(ending)
        message = process.communicate()[1]
    released.set()
    if ending == signal.SIGINT:
        assert (process.returncode, "resume" in message, "Traceback" in message) == (130, True, False)
        assert redraft.Variant.load("variant.partial.json").task.name == "concepts"
    assert cli(*command, *server.flags).status == 0
    assert not Path("variant.partial.json").exists()
    cli(*command, *unbroken.flags, "--out", "unbroken.json")
    assert Path("variant.json").read_bytes() == Path("unbroken.json").read_bytes()
    assert len(server.requests) <= 200
    in_flight = server.bodies.pop(59)
    assert in_flight in server.bodies
    assert sorted(map(json.dumps, server.bodies)) == sorted(map(json.dumps, unbroken.bodies))


def test_an_outage_during_the_test_gives_no_verdict_and_no_stored_result():
    task = concepts_task()
    tested = [", ".join(row["concepts"]) for row in task.splits.test[:6]]

    def fails_on_tuned_test_rows(messages):
        doomed = len(messages) > 2 and any(concepts in messages[-1]["content"] for concepts in tested)
        return lm15.ServerError("down") if doomed else writer(messages)

    result = compile_with(Scripted(fails_on_tuned_test_rows), task, baselines=False)
    assert result.held_out.verdict.startswith("No verdict: the model's server failed on 6 of 12")
    with pytest.raises(InputError, match="no stored result"):
        redraft.compare(result.variant)


def test_a_critic_that_cannot_be_read_is_not_blamed_on_refining():
    model = Scripted(lambda messages: "" if step_of(messages) == "critique" else writer(messages))
    assert "no fair try" in compile_with(model, baselines=False).held_out.verdict
