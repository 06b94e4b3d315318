"""What is collected and which stage is kept. Here a scripted student stands in; test_real_training.py trains."""

import json
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.engine import CutOff, Scripted
from support.files import write_rows, write_task
from support.server import Fault
from support.writer import concepts_task, sentence, step_of, writer

import redraft
import redraft.jobs.train
import redraft.optimizers.training.student
from redraft import Budget, InputError, RedraftError, Task
from redraft.optimizers.training.labelled_steps import label_by_completions, read_solutions
from redraft.optimizers.training.student import Learned


def collect(kind, task, model, **options):
    return redraft.train(kind, task, model.lm, collect_only=True, **options).collected


def using(count):
    """A model that drafts with this many of the four concepts."""

    def script(messages):
        if step_of(messages) != "draft":
            return writer(messages)
        return sentence(re.search("Concepts: (.*)", messages[-1]["content"])[1].split(", ")[:count])

    return script


@pytest.fixture
def student(monkeypatch):
    """Each training gives the next of `scripts` as its model."""

    class Student:
        scripts, lessons = [], []

        def __init__(self, base, kind, folder):
            pass

        def learn(self, rows, lora, start, on_step):
            model = Scripted(self.scripts[len(self.lessons)], f"trained-{len(self.lessons) + 1}")
            self.lessons.append(SimpleNamespace(rows=rows, start=start, model=model))
            return Learned(redraft.connect(model.lm), Path("none"), (), [2.0, 1.5, 0.5])

        def keep(self, kept, others):
            pass

    monkeypatch.setattr(redraft.jobs.train, "Student", Student)
    return Student


def sums(count=12):
    rows = [{"question": f"What is {n} + 100?", "answer": n + 100} for n in range(3 * count)]
    data = {"train": rows[:count], "dev": rows[count : 2 * count], "test": rows[2 * count :]}
    return Task("sums", "Solve it.", ["question"], label="answer", metric="numeric_match", data=data)


def test_star_keeps_right_attempts_of_train_rows_under_the_prompt_that_a_drafter_is_sent():
    task, model = concepts_task(), Scripted()
    rows = collect("star", task, model).rows
    assert [task.metric(row, found.chosen).value for row, found in zip(task.splits.train, rows, strict=True)] == [
        1
    ] * 12
    assert {row.origin for row in rows} == {"draft", "hinted"}
    assert all(row.prompt in model.asked("draft") for row in rows)
    held_out = [", ".join(row["concepts"]) for row in (*task.splits.dev, *task.splits.test)]
    assert not any(concepts in json.dumps(model.requests) for concepts in held_out)


def test_a_hint_leaves_no_trace_and_an_attempt_that_leans_on_it_is_dropped():
    def script(messages):
        hint = re.search(r"will be (\d+)", messages[-1]["content"])
        if not hint:
            return "First we look.\nThen we guess 7."
        leaning = {"100": "As the hint says, it all comes to exactly 100.", "101": "The answer is 101."}
        leaning["102"] = "You told me the result is 102, so I will go with 102."
        leaning["103"] = "Since the total is supposed to be 103:\nWe add a hundred to it.\nThat makes 103."
        return leaning.get(hint[1], f"We add a hundred to it.\nThat makes {hint[1]}.")

    rows = collect("star", sums(), Scripted(script), rounds=0).rows
    assert [row.prompt[-1]["content"] for row in rows] == [f"Question: What is {n} + 100?" for n in range(4, 12)]
    assert {row.origin for row in rows} == {"hinted"}


def test_a_teacher_writes_the_first_round_alone():
    own, teacher = Scripted(using(1)), Scripted(using(2), "teacher")
    rows = collect("star", concepts_task(), own, teacher=teacher.lm, feedback="checks").rows
    assert (own.requests, {row.origin for row in rows}) == ([], {"refined"})


def test_star_trains_from_the_base_each_round_and_keeps_the_last_that_rose_on_dev(student):
    student.scripts += [using(2), using(3), using(3), using(4)]
    trained = redraft.train("star", concepts_task(), Scripted(using(1)).lm, iterations=4, track=False)
    assert [stage.dev.score for stage in trained.stages] == [0.5, 0.75, 0.75]
    assert [lesson.start for lesson in student.lessons] == [None] * 3
    assert (trained.model, trained.collected.stage) == ("trained-2", "round-2")
    assert student.lessons[1].rows[0].prompt in student.lessons[0].model.requests
    assert (trained.held_out.base.score, trained.held_out.trained.score) == (0.25, 0.75)
    assert trained.held_out.verdict.startswith("Training pays: +50.0")
    variant = redraft.Variant.load("trained/variant.json")
    assert (variant.method, variant.steps["draft"].model) == ("draft", "trained-2")


def test_a_training_that_hurts_says_so_and_goes_no_further(student):
    student.scripts += [using(1)]
    trained = redraft.train("star", concepts_task(), Scripted(using(3)).lm, track=False)
    assert (len(trained.stages), trained.held_out.verdict[:21]) == (1, "Training hurts: -50.0")


def test_the_loss_curve_and_the_variant_are_in_mlflow_and_compare_pairs_it_with_its_base(student, client):
    student.scripts += [using(4)]
    trained = redraft.train("star", concepts_task(), Scripted(using(1)).lm, iterations=1)
    curve = client.get_metric_history(trained.run_id, "round_1_loss")
    assert [(point.step, point.value) for point in curve] == [(1, 2.0), (2, 1.5), (3, 0.5)]
    assert client.get_run(trained.run_id).data.metrics["gain"] == 0.75
    assert redraft.jobs.targets.open_target(trained.run_id).variant.id == trained.variant.id
    assert [entry.report.score for entry in redraft.compare()[0].entries] == [1, 0.25]


def test_a_trained_model_never_judges(student):
    student.scripts += [using(4)]
    task = concepts_task(checks=[], rubric={"full": "Every concept is used."})
    redraft.train("star", task, Scripted().lm, iterations=1, rounds=0, track=False)
    assert {step_of(messages) for messages in student.lessons[0].model.requests} == {"draft"}


def test_draft_pairs_share_a_prompt_and_differ_by_the_gap():
    task = concepts_task()
    by_prompt = {f"Concepts: {', '.join(row['concepts'])}": row for row in task.splits.train}
    for min_gap, gaps in ((0.1, {0.25, 0.5}), (0.5, {0.5})):
        pairs = collect("dpo", task, Scripted(), min_gap=min_gap).rows
        rows = [by_prompt[pair.prompt[-1]["content"]] for pair in pairs]
        scores = [(task.metric(r, p.chosen), task.metric(r, p.rejected)) for r, p in zip(rows, pairs, strict=True)]
        assert {chosen.value - rejected.value for chosen, rejected in scores} == gaps
        assert len({(pair.chosen, pair.rejected) for pair in pairs}) == len(pairs)


def test_a_draft_that_was_cut_off_is_rejected_and_never_learned():
    rambler = Scripted(lambda messages: CutOff(using(4)(messages) + " And then"))
    pairs = collect("dpo", concepts_task(), rambler, teacher=Scripted(using(3), "teacher").lm).rows
    assert {(pair.rejected[-8:], pair.rejected_score) for pair in pairs} == {("And then", 0)}
    with pytest.raises(RedraftError, match="nothing to train on"):
        collect("star", concepts_task(), rambler)


def test_critique_pairs_prefer_what_helped_and_an_approval_over_harm():
    def script(messages):
        last = messages[-1]["content"]
        if step_of(messages) == "critique" and "Known fault" not in last:
            return f"Remove {re.search(r'Concepts: ([a-z]+)', last)[1]}."
        return writer(messages)

    model = Scripted(script)
    pairs = collect("dpo", concepts_task(), model, step="critique").rows
    assert {json.loads(pair.chosen)["feedback"][:8] for pair in pairs} == {"Missing:", ""}
    assert all('"Remove' in pair.rejected and pair.score > pair.rejected_score for pair in pairs)
    assert all(pair.prompt in model.asked("critique") and "Known fault" not in str(pair.prompt) for pair in pairs)


def test_a_trained_critic_takes_only_the_critics_place(student):
    student.scripts += [lambda messages: writer([{"role": "assistant", "content": "Missing"}, *messages])]
    trained = redraft.train("dpo", concepts_task(), Scripted().lm, step="critique", track=False)
    models = {name: state.model for name, state in trained.variant.steps.items()}
    assert models == {"draft": "scripted", "critique": "trained-1", "refine": "scripted"}
    assert trained.held_out.trained.score == 1 > trained.held_out.base.score


@pytest.mark.parametrize(("after", "kept"), [(4, "pairs"), (1, "warm-up")])
def test_dpo_goes_on_from_the_warm_up_and_dev_chooses_between_them(student, after, kept):
    student.scripts += [using(2), using(after)]
    teacher = Scripted(using(4), "teacher").lm
    trained = redraft.train("dpo", concepts_task(), Scripted(using(1)).lm, teacher=teacher, warm_up=True, track=False)
    warm_up, pairs = student.lessons
    assert ({row.rejected for row in warm_up.rows}, pairs.start.model.name) == ({None}, "trained-1")
    assert {row.rejected_score for row in pairs.rows} == {0.5}
    assert trained.collected.stage == kept


@pytest.mark.parametrize(("rescued_from", "first_wrong"), [(0, 0), (1, 1), (2, 2), (3, 3)])
def test_the_first_wrong_step_is_the_first_from_which_no_completion_ends_right(rescued_from, first_wrong):
    tries = []

    def script(messages):
        steps = messages[-1]["content"].count("Part")
        tries.append(steps)
        return "So 100." if steps <= rescued_from and tries.count(steps) == 3 else "So 7."

    task = sums()
    program, row = redraft.load(task, Scripted(script).lm), task.splits.train[0]
    text = "Part a.\nPart b.\nPart c.\nSo 7."
    assert label_by_completions(program, row, text, task.metric, 3).first_wrong == first_wrong
    assert label_by_completions(program, row, "Part a.\nSo 100.", task.metric, 3).first_wrong == -1


def labelled_steps(count=60):
    rows = [
        {
            "problem": f"What is {n} + 100?",
            "steps": ["a", "oops" if n % 3 == 0 else "b", "c"],
            "label": -1 if n % 3 else 1,
        }
        for n in range(count)
    ]
    return write_rows("steps.jsonl", rows)


def test_a_step_scorer_learns_the_scorers_reply_and_is_tested_on_other_problems_beside_a_constant(student):
    def verdicts(messages, *, finds=True):
        later = "no" if finds and "oops" in messages[-1]["content"] else "yes"
        return json.dumps({"step_1": "yes", "step_2": later, "step_3": later, "answer": later})

    student.scripts += [verdicts]
    base = Scripted(lambda messages: verdicts(messages, finds=False))
    trained = redraft.train(
        "prm", sums(), base.lm, steps=labelled_steps(), columns={"question": "problem"}, track=False
    )
    rows, (prompted, learned, constant) = trained.collected.rows, trained.held_out.reports
    assert all(row.chosen == verdicts(row.prompt) for row in rows)
    taught = {int(re.search(r"is (\d+)", row.prompt[-1]["content"])[1]) for row in rows}
    tested = {int(re.search(r"\d+", row.inputs["question"])[0]) for row in learned.rows}
    assert taught == set(range(60)) - tested
    assert tested > set(range(12, 36))
    assert rows[0].prompt[0] == base.requests[0][0]
    assert learned.score == 1 > prompted.score == constant.score == sum(n % 3 > 0 for n in tested) / len(tested)
    assert (trained.variant.method, trained.variant.settings.scorer) == ("best-of-n", "trained-1")


def test_rows_are_collected_once_and_exported_in_both_formats_without_torch(cli, server, monkeypatch):
    for name in ("torch", "trl", "peft"):
        monkeypatch.setitem(sys.modules, name, None)
    task = write_task()
    for kind in ("star", "dpo"):
        command = ["train", kind, task, "--collect-only", "--out", kind, "--no-cache", *server.flags, "--json"]
        first, again = cli(*command).json, cli(*command).json
        assert (first["usage"]["calls"] > 0, again["usage"]["calls"], again["rows"]) == (True, 0, first["rows"])
    star, dpo = (
        {form: json.loads(cli("export", kind, "--format", form).out.splitlines()[0]) for form in ("trl", "openai")}
        for kind in ("star", "dpo")
    )
    assert star["openai"] == {"messages": [*star["trl"]["prompt"], *star["trl"]["completion"]]}
    assert [message["role"] for message in star["openai"]["messages"]] == ["system", "user", "assistant"]
    assert dpo["openai"] == {
        "input": {"messages": dpo["trl"]["prompt"]},
        "preferred_output": dpo["trl"]["chosen"],
        "non_preferred_output": dpo["trl"]["rejected"],
    }
    assert "--format trl" in cli("export", "star").err
    outs = (next(Path("dpo").glob("*.rows.json")), "new.jsonl", "new.jsonl")
    assert [cli("export", "dpo", "--format", "openai", "--out", out).status for out in outs] == [2, 0, 0]


def test_edited_rows_are_used_and_are_kept_aside_when_a_setting_changes():
    task, file = concepts_task(), Path("trained/round-1.rows.json")
    collect("star", task, Scripted())
    file.write_text(file.read_text().replace("We saw", "I saw"))
    assert collect("star", task, Scripted(), epochs=9).rows[0].chosen.startswith("I saw")
    assert collect("star", task, Scripted(), min_score=0.9).rows[0].chosen.startswith("We saw")
    assert ["I saw" in kept.read_text() for kept in file.parent.glob(f"{file.stem}.*.json")] == [True]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"rejected": None}, "every row has a `rejected` or none"),
        ({"chosen": " "}, "an answer is empty"),
        ({"chosen": "Same.", "rejected": "Same."}, "are the same"),
        ({"prompt": [{"role": "usr", "content": "Hi"}]}, "needs a `role`"),
        ({"prompt": []}, "must end in a user's message"),
    ],
)
def test_a_row_that_an_edit_broke_is_refused_by_its_number_and_left_as_it_is(cli, edit, message):
    task, file = concepts_task(), Path("trained/pairs.rows.json")
    stored = collect("dpo", task, Scripted()).model_dump()
    stored["rows"][1].update(edit)
    file.write_text(json.dumps(stored))
    result = cli("export", "trained", "--format", "trl")
    assert (result.status, result.out) == (2, "")
    with pytest.raises(InputError, match=f"row 2: .*{message}"):
        collect("dpo", task, Scripted())
    assert file.read_text() == json.dumps(stored)


def test_collecting_steps_warns_of_a_single_label_and_refuses_an_edited_one(caplog):
    solver, file = Scripted(lambda messages: "We guess.\nSo 7."), Path("trained/steps.rows.json")
    stored = collect("prm", sums(), solver, completions=1).model_dump()
    assert "can learn only a constant" in caplog.text
    stored["rows"][0]["chosen"] = "yes"
    file.write_text(json.dumps(stored))
    with pytest.raises(InputError, match="a JSON object"):
        collect("prm", sums(), solver, completions=1)


def test_two_models_that_never_answer_get_no_verdict(student, cli, serve):
    def rambler(messages):
        return CutOff("And then")

    student.scripts += [rambler]
    server = serve(lambda messages: writer(messages) if server.bodies[-1]["model"] == "big" else rambler(messages))
    result = cli("train", "star", write_task(), *server.flags, "--teacher", "big", "--threads", 1, "--no-track")
    assert (result.status, "No verdict: neither model gave an output" in result.out) == (1, True), result.err


def test_steps_in_a_spreadsheet_cell_are_split_at_lines_and_never_at_commas():
    Path("steps.csv").write_text('question,steps,label\nQ,"First, take 1,038.",-1.0\nR,"One, two.\n\nThree.",1\n')
    solutions = read_solutions(Path("steps.csv"), sums().definition, {})
    assert [solution[1:] for solution in solutions] == [(["First, take 1,038."], -1), (["One, two.", "Three."], 1)]


def test_rows_cut_short_by_a_cap_or_an_outage_are_finished_by_the_next_run(serve):
    task = concepts_task()
    down = ", ".join(task.splits.train[0]["concepts"])
    server = serve(lambda messages: Fault(500) if down in messages[-1]["content"] else writer(messages))

    def run(**options):
        model = redraft.connect("scripted", api_base=server.url)
        return redraft.train("star", task, model, collect_only=True, threads=1, **options)

    capped = run(budget=Budget(max_calls=12))
    assert (capped.usage.paid.calls <= 12, capped.collected.unfinished > 1) == (True, True)
    assert run().collected.unfinished == 1
    server.script = writer
    assert len(run().collected.rows) == 12


def test_no_usable_pair_is_a_clear_message():
    with pytest.raises(RedraftError, match=r"nothing to train on from 12 train rows.*--min-gap"):
        collect("dpo", concepts_task(), Scripted(using(4)))


def test_a_missing_extra_is_named_before_any_call(cli, server, monkeypatch):
    monkeypatch.setitem(sys.modules, "trl", None)
    result = cli("train", "star", "constrained", "--teacher", *server.flags[1:])
    assert (result.status, 'pip install ".[train]"' in result.err, server.requests) == (2, True, [])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("star constrained", "scripted can't be trained here"),
        ("ppo constrained", "unknown kind of training"),
        ("star constrained --min-gap 0.2", "--min-gap goes with `train dpo`"),
        ("star constrained --min-score 80", "--min-score: "),
        ("dpo constrained --warm-up", "Name one with --teacher"),
        ("dpo constrained --warm-up --teacher big --collect-only", "need the warmed model"),
        ("dpo constrained --step critique --method debate", "plain critic"),
        ("star readability", "none is trained"),
        ("star constrained --out steps.jsonl", "is a file"),
        ("star constrained --out no/such", "does not exist"),
        ("prm math --steps steps.jsonl", "question"),
        ("prm math --steps steps.jsonl --map question=problem --map label=problem", "row 1: the label"),
    ],
)
def test_bad_input_costs_no_call(cli, server, monkeypatch, arguments, message):
    monkeypatch.setattr(redraft.optimizers.training.student, "EXTRA", ())
    labelled_steps()
    result = cli("train", *arguments.split(), *server.flags)
    assert (result.status, message in result.err, server.requests) == (2, True, []), result.err


def test_a_checkpoint_that_could_not_be_run_afterwards_or_too_little_disk_is_refused_at_once(monkeypatch):
    monkeypatch.setattr(redraft.optimizers.training.student, "EXTRA", ())
    Path("base").mkdir()
    Path("base/config.json").write_text('{"model_type": "qwen3"}')
    with pytest.raises(InputError, match=r"qwen3.*--collect-only"):
        redraft.train("star", concepts_task(), "local:base")
    Path("base/config.json").write_text('{"model_type": "llama"}')
    splitters = {"pretokenizers": [{"type": "Digits"}, {"type": "ByteLevel"}]}
    Path("base/tokenizer.json").write_text(json.dumps({"pre_tokenizer": splitters}))
    Path("base/model.safetensors").write_bytes(b"0" * 1000)
    monkeypatch.setattr("shutil.disk_usage", lambda place: SimpleNamespace(free=2000))
    with pytest.raises(InputError, match="GB of disk"):
        redraft.train("star", concepts_task(), "local:base")
