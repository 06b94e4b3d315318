"""One search over the whole refiner: labels, rare faults, long inputs, pipelines and variants to start from."""

import re
import sqlite3
from contextlib import closing, suppress
from statistics import fmean

import dspy
import pytest
from support.engine import Scripted
from support.files import COVERAGE, write_task
from support.writer import APPROVE, concepts_task, revise

import redraft
from redraft import Budget, CritiqueOptimizer, Score, SelfRefine, Task
from redraft.core.errors import BudgetSpentError
from redraft.models import context
from redraft.optimizers.final import START
from redraft.optimizers.proposers.labels import difference
from redraft.programs.pipeline import put, refiners_in
from redraft.variants.state import capture
from redraft.variants.variant import Variant

QUICK = {"track": False, "baselines": False}


def tickets(count):
    return [{"ticket": f"ticket {n}", "code": f"T-{n}" + "-big" * (n % 2)} for n in range(count)]


def coder(messages):
    """Learns the form from the drafter's examples, and the rule about odd numbers only from the critic's."""
    step, last = context.current().step, messages[-1]["content"]
    taught = " ".join(m["content"] for m in messages if m["role"] == "assistant")
    if step == "reflect":
        return "Take care."
    n = int(re.search(r"ticket (\d+)", last)[1])
    if step == "draft":
        return f"code T-{n} of it" if taught else f"number {n}"
    if step == "critique":
        faulty = "-big" in taught and n % 2 and "-big" not in last
        return revise("It ends in -big.") if faulty else APPROVE
    return f"code T-{n}-big of it" if "-big" in last.partition("Feedback:")[2] else f"code T-{n} of it"


def coding_task(**options):
    rows = [{**row, "code": f"code {row['code']} of it"} for row in tickets(90)]
    return Task(
        "codes", "Give the code.", ["ticket"], label="code", metric=lambda r, o: o == r["code"], data=rows, **options
    )


def test_labels_teach_the_drafter_and_the_critic_under_a_bare_number_and_the_ladder_shows_each_step():
    model, task = Scripted(coder), coding_task()
    result = redraft.compile(task, model.lm, track=False)
    steps, ladder = result.variant.steps, result.held_out.ladder
    assert {example.origin for example in steps["draft"].examples} == {"label"}
    assert {example.origin for example in steps["critique"].examples} - {"approval"} == {"label"}
    assert [report.name for report in ladder] == ["draft", "tuned drafter", "untuned", "tuned"]
    assert 0 == ladder[0].score < ladder[1].score == ladder[2].score < ladder[3].score == 1
    assert re.match(r"Refining pays: \S+ \[.*\] over the tuned drafter", result.held_out.verdict)
    shown = " ".join(m["content"] for request in model.requests for m in request[:-1])
    assert not any(row["code"] in shown for row in (*task.splits.dev, *task.splits.test))
    (cheaper,) = (v for v in result.others.values() if v.steps["draft"].examples and not v.settings.rounds)
    assert redraft.load(cheaper.id, model.lm, task=task)(ticket="ticket 1").output == "code T-1 of it"
    assert len(redraft.compare("codes")[0].entries) >= len(result.held_out.reports)


@pytest.mark.parametrize(
    ("draft", "label", "said"),
    [
        (
            '{"city": "Rome", "n": 2}',
            '{"city": "Paris", "day": "Monday"}',
            'city should be "Paris", not "Rome". Remove n. Add day: "Monday".',
        ),
        ("who um won the race", "Who won the cup?", 'Remove "um". Replace "race" with "cup?".'),
        ("keep it if n != .5", "Keep it if n = 5.", 'Replace "!= .5" with "= 5.".'),
        ("something else entirely", "Who won the cup?", ""),
    ],
)
def test_a_labels_difference_says_where_and_what(draft, label, said):
    assert difference(draft, label) == said


@pytest.mark.parametrize(
    ("draft", "said"),
    [
        ("SELECT p.name FROM pet p WHERE p.age > 2 ORDER BY p.name LIMIT 1", 'Replace "1" with "2".'),
        ("SELECT name FROM pet WHERE age > 0 ORDER BY name LIMIT 1", 'Replace "0" with "2". Replace "1" with "2".'),
    ],
)
def test_a_labels_difference_leaves_out_the_edits_that_a_right_answer_does_not_need(draft, said):
    label = "SELECT T1.name FROM pet AS T1 WHERE T1.age > 2 ORDER BY T1.name LIMIT 2"
    assert difference(draft, label, lambda query: pets(query) == pets(label)) == said


def pets(query):
    with closing(sqlite3.connect(":memory:")) as db, suppress(sqlite3.Error):
        db.executescript("CREATE TABLE pet (name, age); INSERT INTO pet VALUES ('a', 1), ('b', 3), ('c', 4), ('d', 5)")
        return db.execute(query).fetchall()


@pytest.mark.parametrize(("is_judged", "edits"), [(False, 1), (True, 2)])
def test_the_critic_is_taught_only_the_edits_that_matter_unless_a_model_must_be_asked_which(is_judged, edits):
    judge = redraft.connect(Scripted(lambda messages: "Seen.").lm)

    def metric(row, output):
        if is_judged:
            judge(output)
        return row["code"].split()[1] in output.split()

    def writer(messages):
        return APPROVE if context.current().step == "critique" else "code unknown of it now"

    rows = [{**row, "code": f"code {row['code']} of it today"} for row in tickets(30)]
    task = Task("codes", "Give the code.", ["ticket"], label="code", metric=metric, data=rows)
    pool = redraft.compile(task, Scripted(writer).lm, tune=["critique"], **QUICK).search.pool
    assert {example.fields["feedback"].count("Replace") for example in pool if example.origin == "label"} == {edits}


@pytest.mark.parametrize("seed", range(3))
def test_rare_faults_are_looked_for_and_fixed(seed):
    def strong(messages):
        step, last = context.current().step, messages[-1]["content"]
        if step == "draft":
            return "sloppy" if int(re.search(r"\d+", last)[0]) % 20 == 7 else "fine"
        knows = any("Tidy" in m["content"] for m in messages[1:-1]) and "sloppy" in last
        if step == "critique":
            return revise("Tidy it.") if knows else APPROVE
        return "fine" if "Tidy" in last else "sloppy"

    rows, metric = [{"item": f"item {n}"} for n in range(400)], lambda e, p: Score(p.output == "fine", "Tidy it.")
    student = SelfRefine(Task("rare", "Do it.", ["item"]), Scripted(strong).lm, rounds=1)
    tuned = CritiqueOptimizer(metric, seed=seed).compile(student, trainset=rows[:200], valset=rows[200:])
    assert tuned(item="item 1007").output == "fine"


def test_long_inputs_are_shortened_to_what_matters_and_the_report_says_so():
    def document(n):
        filler = [f"Paragraph {k} is about other matters entirely, at some length and width." for k in range(250)]
        return " ".join([*filler[:120], f"The password is swordfish{n}.", *filler[120:]])

    def reader(messages):
        found = re.search(r"swordfish\d+", messages[-1]["content"])
        return found[0] if found and len(messages) > 2 else "unknown"

    rows = [{"document": document(n), "password": f"swordfish{n}"} for n in range(15)]
    result = redraft.compile(
        "document -> password", Scripted(reader).lm, data=rows, metric="exact_match", rounds=0, **QUICK
    )
    examples = [example.fields for example in result.variant.steps["draft"].examples]
    assert examples
    assert all(fields["password"] in fields["document"] and len(fields["document"]) < 3000 for fields in examples)
    assert any("shortened" in note for note in result.search.notes)
    assert result.held_out.tuned.score == 1


def test_where_the_label_is_a_class_the_brief_says_which_passage_to_keep():
    filler = [f"Paragraph {k} is about other matters entirely, at some length and width." for k in range(250)]
    clauses = {"high": "We are liable without end.", "low": "We are liable for the fees."}
    rows = [
        {"contract": " ".join([*filler[: 100 + n], clauses[risk], *filler[100 + n :]]), "risk": risk}
        for n, risk in enumerate(["high", "low"] * 8)
    ]

    def rater(messages):
        taught = any("We are liable" in message["content"] for message in messages[:-1])
        return ("high" if clauses["high"] in messages[-1]["content"] else "low") if taught else "unknown"

    signature = dspy.Signature("contract -> risk", "Rate the liability.")
    result = redraft.compile(signature, Scripted(rater).lm, data=rows, metric="exact_match", rounds=0, **QUICK)
    assert result.held_out.tuned.score == 1
    assert any("raise --demo-tokens" in note for note in result.search.notes)


def test_many_labels_win_as_they_come_where_the_hard_rows_mislead():
    def model(messages):
        if context.current().step == "reflect":
            return "Take care."
        shown = [m["content"] for m in messages if m["role"] == "assistant"]
        n = int(re.search(r"ticket (\d+)", messages[-1]["content"])[1])
        is_misled = sum("rare" in label for label in shown[-8:]) > 4
        is_taught = len(shown) > (16 if n % 9 == 1 else 0)
        return f"T-{n}" if is_taught and not is_misled else "rare"

    rows = [{"ticket": f"ticket {n}", "code": f"T-{n}" if n % 3 else f"rare {n}"} for n in range(300)]
    task = Task("codes", "Give the code.", ["ticket"], label="code", metric="exact_match", data=rows)
    result = redraft.compile(task, Scripted(model).lm, rounds=0, **QUICK)
    assert len(result.variant.steps["draft"].examples) == 48
    assert result.held_out.ladder[-1].score == fmean("rare" not in row["code"] for row in task.splits.test)


def test_a_drafter_that_lost_its_race_is_kept_if_it_is_the_best_at_its_cost():
    def learner(messages):
        number = int(re.search(r"\d+", messages[-1]["content"])[0])
        return str(number) if len(messages) > 2 or number % 8 else "none"

    rows = [{"item": f"item {n}", "number": str(n)} for n in range(48)]
    data = {"train": rows[:16], "dev": rows[16:24], "test": rows[24:]}
    result = redraft.compile("item -> number", Scripted(learner).lm, data=data, metric="exact_match", rounds=0, **QUICK)
    assert result.variant.steps["draft"].examples
    sizes = [len(variant.steps["draft"].examples) for variant in (result.variant, *result.others.values())]
    assert (sizes, sizes[-1]) == (sorted(set(sizes), reverse=True), 0)


@pytest.mark.parametrize(("name", "retrieves"), [("hosted", True), ("local:small", False)])
def test_with_few_labels_the_nearest_examples_are_tried_unless_the_model_is_local(name, retrieves):
    result = redraft.compile(coding_task(), Scripted(coder, name=name).lm, rounds=0, limit=1, search_calls=150, **QUICK)
    showing_all, *others = result.search.candidates
    # Such a drafter stores every example, and sends few of them.
    storing_all = [other for other in others if other.examples == showing_all.examples]
    assert any(other.tokens_per_row < showing_all.tokens_per_row / 2 for other in storing_all) == retrieves


def test_examples_that_cannot_fit_are_not_blamed(cli, server):
    flags = ["--demo-tokens", 3, "--feedback", "self", "--no-track", "--no-baselines", *server.flags]
    said = cli("compile", write_task(), *flags).out
    assert "Raise --demo-tokens" in said
    assert "no set of them" not in said


class Desk(dspy.Module):
    def __init__(self):
        self.read = dspy.Predict("email -> ticket")
        self.code = SelfRefine("ticket -> code")

    def forward(self, email):
        code = self.code(ticket=self.read(email=email).ticket).code
        return dspy.Prediction(code=code, parts=tuple(code.split()))


def desk_model(messages):
    if number := re.search(r"email (\d+)", messages[-1]["content"]):
        return f"<ticket>ticket {number[1]}</ticket>"
    return coder(messages)


def right_code(example, prediction, trace=None):
    return prediction.parts == tuple(example.code.split())


EMAILS = [
    dspy.Example(email=f"email {n}", code=f"code {r['code']} of it").with_inputs("email")
    for n, r in enumerate(tickets(75))
]


def test_a_refiner_in_a_pipeline_is_tuned_on_the_end_result_and_upstream_is_paid_once():
    model, desk = Scripted(desk_model), Desk()
    with dspy.context(lm=model.lm):
        tuned = CritiqueOptimizer(right_code, budget=Budget(max_calls=500)).compile(desk, trainset=EMAILS)
        upstream = [str(request) for request in model.requests if "email " in request[-1]["content"]]
        assert len(set(upstream)) == len(upstream) < len(model.requests) <= 500
        assert (type(tuned), tuned(email="email 101").code) == (Desk, "code T-101-big of it")
        assert desk(email="email 101").code == "number 101"


def test_a_pipelines_compile_is_reported_tracked_and_loaded_again(client):
    model = Scripted(desk_model)
    result = redraft.compile(Desk(), model.lm, data=EMAILS, metric=right_code, out="desk.json", limit=8)
    plain, drafter, untuned, tuned = (report.score for report in result.held_out.ladder)
    assert 0 == plain < drafter == untuned < tuned == 1
    assert result.held_out.gain_from_refining.mean == tuned - drafter
    sampled, generic = (report for report in result.held_out.baselines if report.name != "tuned drafter")
    assert (sampled.name[:7], sampled.score, generic.name) == ("vote of", drafter, "generic feedback")
    assert (sampled.calls_per_row > 3, generic.calls_per_row > 2) == (True, True)
    assert [other.refiners["code"].settings.rounds for other in result.others.values()][-1:] == [0]
    view = result._repr_html_()
    assert "end result, scores 100" in view
    assert not re.search("#1 draft|Stop reason|100 → 100", view)
    run = client.get_run(result.run_id)
    assert run.info.status == "FINISHED"
    assert re.fullmatch(r"code \(draft: \d+ examples?.*; critique: \d+ examples?.*\)", run.data.params["tuned"])
    traces = client.search_traces(locations=[run.info.experiment_id], include_spans=False)
    gains = [one.value for trace in traces for one in trace.info.assessments if one.name == "gain_over_draft"]
    assert gains == [1] * 8
    assert result.program(email="email 101").code == "code T-101-big of it"
    result.program.save("state.json")
    predict = redraft.predict_fn("desk.json", model.lm, task=Desk())
    assert predict(email="email 101") == {"code": "code T-101-big of it", "parts": ["code", "T-101-big", "of", "it"]}
    with dspy.context(lm=model.lm):
        for program in (result.program, redraft.load("desk.json", task=Desk())):
            assert (type(program), program(email="email 101").code) == (Desk, "code T-101-big of it")
        assert redraft.evaluate("desk.json", task=Desk(), data=EMAILS[:2], metric=right_code).score == 1
        entries = [entry for ranking in redraft.compare() for entry in ranking.entries]
        voting = redraft.load(next(entry.variant for entry in entries if "vote of" in entry.label), task=Desk())
        assert (voting.code.name, voting(email="email 100").code) == ("self-consistency", "code T-100 of it")


def test_a_program_is_compiled_with_rows_and_a_dspy_metric():
    rows = [{**row, "code": f"code {row['code']} of it"} for row in tickets(60)]
    program = SelfRefine("ticket -> code", Scripted(coder).lm, rounds=1)
    result = redraft.compile(program, data=rows, metric=lambda e, p: e.code == p.code, out="v.json", **QUICK)
    assert result.held_out.tuned.score == 1
    assert redraft.load("v.json", program.lm, task=program)(ticket="ticket 101").code == "code T-101-big of it"


def test_a_tuned_program_keeps_the_adapter_that_it_was_tuned_under():
    model = Scripted(lambda messages: '{"code": "x", "verdict": "approve"}')
    with dspy.context(adapter=dspy.JSONAdapter()):
        optimizer = CritiqueOptimizer(lambda example, prediction: 1, budget=Budget(max_calls=40))
        tuned = optimizer.compile(SelfRefine("ticket -> code", model.lm), trainset=tickets(9))
    assert tuned(ticket="ticket 101").code == "x"


def test_a_compile_from_a_variant_is_never_worse_on_dev(cli, server):
    flags = ["--no-track", "--no-baselines", "--json", *server.flags]
    first = cli("compile", write_task(), "--feedback", "self", *flags).json
    second = cli("compile", "variant.json", "--out", "next.json", "--search-calls", 45, "--demos", 0, *flags).json
    final = {c["name"]: c for c in second["search"]["candidates"] if c["stage"] == "final"}
    chosen = next(c for c in final.values() if c["outcome"] == "chosen")
    assert chosen["score"] >= final[START]["score"] == 1
    assert first["test"]["reports"][2]["score"] == 1


def test_a_variant_goes_on_under_the_metric_of_another_task_file(cli, server):
    flags = ["--no-track", "--no-baselines", "--search-calls", 45, "--json", *server.flags]
    cli("compile", write_task(), *flags)
    strict = write_task(f'{COVERAGE}\n[metric]\nuse = "max_words"\nlimit = 1\n', folder="strict")
    second = cli("compile", "variant.json", "--task", strict, "--out", "next.json", *flags).json
    assert [use.use for use in Variant.load("next.json").task.metrics] == ["max_words"]
    assert START in [c["name"] for c in second["search"]["candidates"]]


def test_a_variant_that_only_drafts_is_compared_once():
    result = redraft.compile(coding_task(), Scripted(coder).lm, rounds=0, search_calls=60, **QUICK)
    entries = redraft.compare("codes")[0].entries
    assert result.held_out.drafter_tuned
    assert not any(entry.label.startswith("tuned drafter") for entry in entries)
    assert result.variant.id in [entry.variant for entry in entries]


@pytest.mark.parametrize("from_variant", [True, False])
def test_a_search_that_runs_out_keeps_its_start_and_no_recording_settings(server, monkeypatch, from_variant):
    def run_out(*arguments):
        raise BudgetSpentError("the budget ran out")

    model, task = redraft.connect("scripted", api_base=server.url), write_task()
    options = {"feedback": "self", "search_calls": 120, "limit": 1, **QUICK}
    start = redraft.compile(task, model, demos=0, **options).variant if from_variant else None
    monkeypatch.setattr("redraft.optimizers.optimizer.leftovers_of", run_out)
    result = redraft.compile(start or task, model, **options)
    assert (result.variant.settings.stop_confidence, result.variant.settings.stop_approval) == (None, None)
    assert result.variant.id == start.id if start else result.variant.steps["critique"].examples


def test_a_rewrite_with_no_feedback_is_the_variant_where_it_wins_on_dev():
    def lucky(messages):
        concepts = re.search("Concepts: (.*)", messages[-1]["content"])
        is_rewrite = context.current().step == "refine" and "Improve it." in messages[-1]["content"]
        return (
            f"We saw {' beside one '.join(concepts[1].split(', '))} today." if is_rewrite else "We saw nothing today."
        )

    result = redraft.compile(concepts_task(), Scripted(lucky).lm, **QUICK)
    assert (result.variant.settings.repair, result.held_out.tuned.score) == (("improve",), 1)


def test_refiners_in_tuples_and_nested_containers_are_found_and_replaced():
    desk, new = Desk(), SelfRefine("a -> b")
    desk.stages = {"late": (SelfRefine("b -> c"), [desk.code])}
    desk.stages["all"] = desk.stages
    assert list(refiners_in(desk)) == ["code", "stages[late][0]"]
    put(desk, "stages[late][0]", new)
    assert desk.stages["late"] == (new, [desk.code])
    put(desk, "code", new)
    assert desk.code is desk.stages["late"][1][0] is new


def test_a_signature_builds_any_method_and_opens_its_own_variant():
    signature, model = dspy.Signature("ticket -> count: int"), Scripted(lambda messages: '{"count": 2}')
    program = redraft.load(signature, model.lm, method="best-of-n", checks=[lambda inputs, count: count == 2])
    assert program(ticket="a").stop_reason == "checks_passed"
    plain = redraft.load(signature, model.lm, method="draft")
    assert redraft.load(capture(Task.from_spec(plain.spec), plain), model.lm, task=signature)(ticket="a").count == 2


def test_a_tuned_refiner_that_is_tuned_again_is_a_finalist():
    task = coding_task()
    rows, optimizer = {"trainset": task.splits.train, "valset": task.splits.dev[:8]}, CritiqueOptimizer(task.metric)
    optimizer.budget, program = Budget(max_calls=60), SelfRefine(task, Scripted(coder).lm, rounds=0)
    for student, is_finalist in [(optimizer.compile(program, **rows), True), (program, False)]:
        optimizer.compile(student, **rows)
        assert (START in [c.name for c in optimizer.search.candidates]) is is_finalist


def test_a_budget_that_is_too_small_for_each_refiner_says_whose_share_it_is():
    desk = Desk()
    desk.second = SelfRefine("code -> reply")
    with dspy.context(lm=Scripted(desk_model).lm), pytest.raises(redraft.InputError, match="`code` gets 30 calls"):
        CritiqueOptimizer(right_code, budget=Budget(max_calls=60)).compile(desk, trainset=EMAILS)


def test_the_examples_that_a_module_of_your_own_was_given_are_shown(cli):
    def drafts(messages):
        return f"<code>{coder(messages)}</code>"

    rows = [{**row, "code": f"code {row['code']} of it"} for row in tickets(18)]
    program, options = SelfRefine(dspy.Predict("ticket -> code"), Scripted(drafts).lm, rounds=0), {"out": "v.json"}
    result = redraft.compile(program, data=rows, metric="exact_match", search_calls=40, **options | QUICK)
    example = result.program.drafter.predict.demos[0]
    assert f"ticket: {example['ticket']}\n  code: {example['code']}" in cli("show", "v.json").out


def test_a_pipeline_that_never_reaches_its_refiner_says_why():
    model = Scripted(lambda messages: "No idea.")
    with dspy.context(lm=model.lm), pytest.raises(redraft.InputError, match=r"`code`: .* 'No idea\.'.*<ticket>"):
        CritiqueOptimizer(right_code).compile(Desk(), trainset=EMAILS)


def test_a_typed_task_s_metric_serves_another_task():
    typed = Task.from_signature("ticket -> code: int").with_metric(lambda row, code: code == row["code"])
    assert typed.with_metric(typed.metric).metric({"ticket": "a", "code": 7}, "7").value == 1
