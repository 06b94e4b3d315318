import itertools
import json
import random

import dspy
import pytest
from dspy import lm15
from hypothesis import given
from hypothesis import strategies as st
from support.engine import Scripted
from support.writer import APPROVE, concepts_task, revise, rows, sentence, step_of, writer

import redraft
from redraft import Budget, CritiqueOptimizer, InputError, Score, SelfRefine
from redraft.core.errors import ModelError
from redraft.metrics.coverage import concept_coverage
from redraft.optimizers.credit import credit
from redraft.optimizers.proposers.critiques import gives_label
from redraft.optimizers.proposers.shorten import size_of


def tune(script=writer, task=None, settings=None, **options):
    task, model = task or concepts_task(), Scripted(script)
    optimizer = CritiqueOptimizer(task.metric, **{"tune": ["critique"], **options})
    student = SelfRefine(task, model.lm, **settings or {})
    program = optimizer.compile(student, trainset=task.splits.train, valset=task.splits.dev)
    return program, optimizer.search, model


def raced_feedback(search):
    return {e.fields["feedback"] for c in search.candidates if c.stage == "critique" for e in c.examples}


def examples_shown(model):
    """Return the number of examples in each of the critic's requests."""
    return [(len(messages) - 2) // 2 for messages in model.asked("critique")]


def silent_coverage(row, output):
    return concept_coverage(row, output).value


def test_the_chosen_examples_are_in_the_request_and_only_the_critic_changes():
    program, search, model = tune()
    untuned = SelfRefine(concepts_task(), model.lm)
    assert program.drafter.dump_state() == untuned.drafter.dump_state()
    assert program.refiner.dump_state() == untuned.refiner.dump_state()
    model.requests.clear()
    program(concepts=["moon", "tide", "sand", "gull"])
    sent = [message["content"] for message in model.asked("critique")[0][1:-1]]
    demos = program.critic.predict.demos
    assert sent[::2] == [f"Draft: {demo['draft']}\nConcepts: {', '.join(demo['concepts'])}" for demo in demos]
    assert list(map(json.loads, sent[1::2])) == [{key: demo[key] for key in ("verdict", "feedback")} for demo in demos]
    assert APPROVE in sent[1:-1]
    assert "Say briefly" in model.asked("critique")[0][0]["content"]  # A shorter instruction only tied.
    assert not any("Known fault" in text for text in sent)
    assert search.funnel.kept == sum(demo["verdict"] == "revise" for demo in demos) > 0


def test_examples_come_from_train_alone():
    task = concepts_task()
    train = {tuple(row["concepts"]) for row in task.splits.train}
    used = {tuple(e.fields["concepts"]) for c in tune(task=task, tune=None)[1].candidates for e in c.examples}
    assert used
    assert used <= train


def test_a_harmful_critique_is_never_kept_or_even_raced():
    def vandal(messages):
        last = messages[-1]["content"]
        if step_of(messages) == "critique" and len(messages) == 2 and "Known fault" not in last:
            return revise(f"Remove {last.split()[3]}.")
        return writer(messages)

    _, search, _ = tune(vandal, concepts_task(metric=silent_coverage))
    assert search.funnel.harmful > 0
    assert raced_feedback(search)
    assert not any("Remove" in feedback for feedback in raced_feedback(search))


def test_a_critique_gets_no_credit_for_what_any_rewrite_would_fix():
    def mends_anyway(messages):
        concepts = messages[-1]["content"].split("\n")[0].removeprefix("Concepts: ").split(", ")
        return sentence(concepts) if step_of(messages) == "refine" else writer(messages)

    funnel = tune(mends_anyway)[1].funnel
    assert (funnel.helped, funnel.kept, funnel.useless) == (0, 0, funnel.proposed)
    assert funnel.proposed > 0


UNIT = st.floats(0, 1)


@given(UNIT, UNIT, UNIT)
def test_only_a_rewrite_that_beats_draft_and_control_is_a_help(before, control, after):
    fate, lead = credit(before, control, after), after - max(before, control)
    assert (fate == "helped") == (lead > 0) or abs(lead) < 1e-6
    assert (fate == "harmful") == (after < before) or abs(after - before) < 1e-6


@pytest.mark.parametrize(
    ("feedback", "label", "seen", "leaks"),
    [
        ("It should be Paris.", "paris", "Draft: Rome", True),
        ("Try 1,200.", "Twice 600. #### 1200", "600 twice? 1100", True),
        ("The answer is 5.", "5.0", "5 apples and none more? 4", True),
        ("You forgot the 5 apples.", "5", "5 apples and none more? 4", False),
        ("The answer is Paris.", ["Paris", "City of Light"], "Draft: Rome", True),
        ("Step 12 is wrong.", "1", "7", False),
        ("Compare the capitals.", "a", "b", False),
    ],
)
def test_handing_over_the_label_is_recognised(feedback, label, seen, leaks):
    assert gives_label(feedback, [label], seen) == leaks


def test_a_critique_that_hands_over_the_label_is_dropped():
    def telling(row, output):
        score = concept_coverage(row, output)
        return Score(score.value, f"{score.feedback} See {row['tag']}.")

    _, search, _ = tune(task=concepts_task(metric=telling, label="tag"), label="tag")
    assert search.funnel.gave_the_label > 0
    assert not any("See r" in feedback for feedback in raced_feedback(search))


@pytest.mark.parametrize("value", [0, 1])
def test_a_constant_metric_ends_in_not_refining(value):
    program, search, _ = tune(task=concepts_task(metric=lambda row, output: value))
    assert (program.settings.rounds, search.funnel.kept, search.stop_reason) == (0, 0, "finished")


def test_rounds_that_break_more_than_they_fix_end_in_not_refining():
    def breaker(messages):
        return {"critique": revise("Rework it."), "refine": "Nothing of the kind."}.get(step_of(messages)) or writer(
            messages
        )

    assert tune(breaker)[0].settings.rounds == 0


def test_each_number_of_rounds_is_scored_and_no_request_is_paid_for_twice():
    program, search, model = tune(settings={"rounds": 4})
    scores = sorted(candidate.score for candidate in search.candidates if candidate.stage == "policy")
    # Drafts lack two concepts at most, and the critic names one a round. Spare rounds cost only on failing rows.
    assert (scores[0] < 1, set(scores[1:]), program.settings.rounds) == (True, {1}, 4)
    greedy = [json.dumps(m) for m, config in zip(model.requests, model.configs, strict=True) if not config.temperature]
    assert len(set(greedy)) == len(greedy)


def test_a_threshold_and_the_best_pick_are_chosen_where_late_rounds_overshoot():
    def overshooter(messages):
        last, step = messages[-1]["content"], step_of(messages)
        concepts = last.rpartition("Concepts: ")[2].split("\n")[0].split(", ")
        used = sum(concept in last.rpartition("Draft: ")[2].split("\n")[0] for concept in concepts)
        if "An earlier answer" in last:
            return sentence([])
        if step == "critique":
            return revise("More.", full=used)
        return sentence(concepts[: (used + 1) % 5]) if step == "refine" else writer(messages)

    program, search, _ = tune(overshooter, concepts_task(rubric={"full": "All are used."}), demos=0)
    assert program.settings.stop_score == 0.8 or program.settings.pick == "best"
    assert next(c.score for c in search.candidates if c.stage == "policy" and c.outcome == "chosen") == 1


@pytest.mark.parametrize("demos", [0, 1, 2, 50])
def test_demos_is_a_true_maximum(demos):
    program, _, model = tune(demos=demos)
    assert max(examples_shown(model)) <= demos
    assert bool(program.critic.predict.demos) == bool(demos)


def test_examples_stay_within_their_token_allowance():
    _, search, model = tune(demos=8, demo_tokens=100)
    smallest = min(size_of(example) for candidate in search.candidates for example in candidate.examples)
    assert 1 < max(examples_shown(model)) <= 100 // smallest


def test_the_winner_runs_on_every_dev_row_and_losers_leave_early():
    _, search, _ = tune(task=concepts_task(dev=32))
    critics = [candidate for candidate in search.candidates if candidate.stage == "critique"]
    assert next(candidate.rows for candidate in critics if candidate.outcome == "chosen") == 32
    assert {candidate.rows for candidate in critics if candidate.outcome == "dropped early"} == {32 // 3}


def test_an_instruction_written_from_failures_can_win():
    def instructable(messages):
        if step_of(messages) == "critique" and "Check each concept in turn." in messages[0]["content"]:
            return writer([*messages[:-1], {"role": "user", "content": messages[-1]["content"] + "\nKnown fault"}])
        return writer(messages)

    program, _, model = tune(instructable, demos=0)
    assert "how to fix it.\nCheck each concept in turn." in program.critic.predict.signature.instructions
    assert "<feedback>Missing" in model.asked("reflect")[0][-1]["content"]


@pytest.mark.parametrize("rest", ["", "Count."])
def test_the_part_of_an_instruction_that_quotes_a_train_row_is_left_out(rest):
    def parrot(messages):
        if step_of(messages) != "reflect":
            return writer(messages)
        concepts = messages[-1]["content"].split("<input>Concepts: ")[1].partition("<")[0]
        return f"Look for {concepts}. {rest}"

    data = {"train": rows(12), "dev": rows(16, 12), "test": rows(12, 28)}
    for row in data["train"]:
        row["concepts"] += ["moon", "tide", "sand", "gull"]
    _, search, _ = tune(parrot, concepts_task(data=data))
    assert "quoted a train row" in search.notes[0]
    assert "".join(c.instructions.rpartition("\n")[2] for c in search.candidates) == rest


@pytest.mark.parametrize(
    ("reply", "raced"), [("Current instruction:", []), ("Current instruction:\nCount.", ["Count."])]
)
def test_the_prompts_own_label_is_no_part_of_an_instruction(reply, raced):
    _, search, _ = tune(lambda messages: reply if step_of(messages) == "reflect" else writer(messages))
    assert [c.instructions.rpartition("\n")[2] for c in search.candidates if c.instructions] == raced


def never_finds_faults_unaided(messages):
    return APPROVE if step_of(messages) == "critique" and len(messages) == 2 else writer(messages)


def test_a_teacher_proposes_and_is_not_needed_afterwards():
    teacher, task = Scripted(name="teacher"), concepts_task(metric=silent_coverage)
    program, _, _ = tune(never_finds_faults_unaided, task, teacher=teacher.lm)
    assert {demo["provenance"]["origin"] for demo in program.critic.predict.demos} == {"teacher", "approval"}
    assert {step_of(messages) for messages in teacher.requests} == {"critique", "reflect"}
    assert {model.name for model in program.models} == {"scripted"}


def test_the_users_critiques_must_earn_their_place():
    first, second = ({**row, "draft": sentence(row["concepts"][:2])} for row in rows(2))
    critiques = [
        {**first, "critique": f"Missing: {first['concepts'][3]}."},
        {**second, "critique": f"Remove {second['concepts'][0]}."},
        {**rows(1, 20)[0], "draft": "We saw nothing.", "critique": "Of a dev row."},
    ]
    _, search, _ = tune(never_finds_faults_unaided, concepts_task(metric=silent_coverage), critiques=critiques)
    assert raced_feedback(search) == {critiques[0]["critique"], ""}
    assert search.notes[0].startswith("1 of your 3 critiques")


@pytest.mark.parametrize(("best", "is_shown"), [(0.26, False), (0.9, True)])
def test_only_good_outputs_become_examples_for_the_drafter_or_the_refiner(best, is_shown):
    def capped(row, output):
        score = concept_coverage(row, output)
        return Score(best * score.value, score.feedback)

    model = tune(task=concepts_task(metric=capped), tune=None)[2]
    for step in ("draft", "refine"):
        assert any(len(messages) > 2 for messages in model.asked(step)) is is_shown


def test_an_output_that_fails_a_check_is_no_example_whatever_its_score():
    model = tune(task=concepts_task(metric=lambda row, output: 1, feedback="checks"), tune=["draft"])[2]
    shown = [message["content"] for messages in model.asked("draft") for message in messages[2::2]]
    assert {text.count("beside") for text in shown} == {3}


def test_the_drafter_and_refiner_are_tuned_when_asked():
    def learns_to_draft(messages):
        if step_of(messages) == "draft" and len(messages) > 2:
            return sentence(messages[-1]["content"].removeprefix("Concepts: ").split(", "))
        return writer(messages)

    program, _, _ = tune(learns_to_draft, tune=["draft", "critique", "refine"])
    result = program(concepts=["kite", "pond", "rope", "wind"])
    assert (bool(program.drafter.predict.demos), result.usage.calls) == (True, 1)
    model = tune(tune=["critique", "refine"])[2]
    assert any(len(messages) > 2 for messages in model.asked("refine"))


def test_with_check_feedback_a_critic_that_adds_nothing_is_not_asked():
    program, _, _ = tune(task=concepts_task(feedback="checks"))
    assert (program.settings.ask_critic, program.settings.review_passing) == (False, False)
    assert program.settings.rounds > 0


def test_resampling_is_chosen_where_rewrites_stall_and_new_drafts_pass():
    drafted = set()

    def stalls(messages):
        request = messages[-1]["content"]
        if step_of(messages) == "refine":
            return request.partition("Draft: ")[2].partition("\n")[0]
        if step_of(messages) == "draft" and request in drafted:
            return sentence(request.removeprefix("Concepts: ").split(", "))
        drafted.add(request)
        return writer(messages)

    program, search, _ = tune(stalls, concepts_task(feedback="checks"))
    assert "resample" in program.policy.repairs
    assert [c.score for c in search.candidates if c.stage == "final" and c.outcome == "chosen"] == [1]


def test_under_a_random_metric_a_lucky_critique_is_measured_again():
    def funnel(metric):
        return tune(task=concepts_task(metric=metric), threads=1, demos=0)[1].funnel

    def lucky_once(row, output):
        first = (row["tag"], output) not in seen
        seen.add((row["tag"], output))
        return concept_coverage(row, output) if first else Score(rng.random() / 100)

    seen, rng = set(), random.Random(0)
    assert funnel(concept_coverage).helped > 0
    assert funnel(lucky_once).helped == 0


@pytest.mark.parametrize("calls", [40, 55, 90, 170])
def test_the_search_fits_its_cap(calls):
    program, search, model = tune(budget=Budget(max_calls=calls))
    assert search.spent.calls == len(model.requests) <= calls
    assert (search.stop_reason, search.spent.calls > calls / 2) == ("finished", True)
    # The smallest budget pays for six dev rows, which may be too few to show that a critic is worth its calls.
    assert program.critic.predict.demos or (calls, program.rounds) == (40, 0)


def test_a_cap_that_refuses_a_call_midway_does_not_lose_a_critic_that_has_shown_its_gain():
    # Only some caps end the search after the critic has shown its gain, and a change of the plan moves them.
    caps = range(29_000, 33_000, 250)
    runs = (tune(task=concepts_task(dev=70), budget=Budget(max_tokens=cap), tune=None) for cap in caps)
    assert any(search.stop_reason == "budget" and program.critic.predict.demos for program, search, _ in runs)


def test_a_budget_too_small_to_learn_from_is_refused():
    with pytest.raises(InputError, match="too few to learn"):
        tune(budget=Budget(max_calls=8))


def test_a_critic_that_never_parses_still_ends():
    task = concepts_task(metric=silent_coverage)
    program, search, _ = tune(lambda messages: "" if step_of(messages) == "critique" else writer(messages), task)
    assert (program.settings.rounds, search.funnel.unreadable > 0) == (0, True)


def test_an_outage_is_not_taken_for_a_bad_prompt():
    count = itertools.count()
    with pytest.raises(ModelError, match="down"):
        tune(lambda messages: lm15.ServerError("down") if next(count) > 70 else writer(messages))


def test_it_has_dspys_shape_and_the_result_is_saved_inside_a_users_module():
    class Pipeline(dspy.Module):
        def __init__(self, inner):
            self.inner = inner

    def metric(example, prediction, trace=None):
        score = concept_coverage({"concepts": example.concepts}, prediction.output)
        return dspy.Prediction(score=score.value, feedback=score.feedback)

    task, model = concepts_task(), Scripted()
    student = SelfRefine(task, model.lm)
    examples = [dspy.Example(row).with_inputs("concepts") for row in rows(30)]
    tuned = redraft.CritiqueOptimizer(metric).compile(student, trainset=examples)
    assert student.critic.predict.demos == []
    Pipeline(tuned).save("pipeline.json")
    loaded = Pipeline(SelfRefine(task, model.lm))
    loaded.load("pipeline.json")
    assert loaded.inner.critic.predict.demos == tuned.critic.predict.demos != []


def test_a_drafter_and_refiner_of_your_own_are_kept_and_a_critic_of_your_own_is_refused():
    class Own(dspy.Module):
        def forward(self, inputs, attempts=None, history_tokens=None):
            return sentence(inputs["concepts"] if attempts and attempts[-1].feedback else inputs["concepts"][:2])

    class OwnDrafter(dspy.Module):
        def forward(self, concepts):
            return sentence(concepts[:2])

    program, search, model = tune(settings={"drafter": OwnDrafter(), "refiner": Own()})
    assert (type(program.refiner), bool(raced_feedback(search))) == (Own, True)
    assert {step_of(messages) for messages in model.requests} == {"critique", "reflect"}
    with pytest.raises(InputError, match="a module of your own"):
        tune(settings={"critic": Own()})
