"""`align`, and a compile with its judge, on a scripted model."""

import csv
import json
import math
import re
import shlex
import shutil
from pathlib import Path

import dspy
import pytest
from dspy import lm15
from support.engine import CutOff, Scripted, Unsure
from support.files import ROOT, write_rows
from support.raters import BAD, COMMENT, GOOD, message, model, thumbs, write_support_task
from support.server import Fault

import redraft
from redraft import Budget, InputError, Task
from redraft.alignment.cautions import length_warning
from redraft.core.errors import ModelError
from redraft.evaluation.report import Report, RowResult
from redraft.models.judge import NoVerdictError, judging
from redraft.models.verdict import QUESTIONS, ask

SAMPLE = ROOT / "tests/formats/v1/support.judge.json"
MARKS = [row | {"rating": 5 if row["output"] == GOOD else 1 + n % 4 // 2} for n, row in enumerate(thumbs())]
PAIRS = [message(n) | {"better": GOOD, "worse": BAD, "comment": COMMENT} for n in range(30)]


@pytest.fixture(autouse=True)
def untracked(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///.")


@pytest.mark.parametrize(("kind", "rows"), [("thumbs", thumbs()), ("marks", MARKS), ("pairs", PAIRS)])
def test_comments_become_guidelines_and_the_judge_beats_both_baselines(kind, rows):
    aligned = redraft.align(write_support_task(), rows, Scripted(model).lm)
    assert (aligned.kind, aligned.judge.prompt.guidelines, aligned.notes) == (kind, "Reward an apology.", ())
    assert aligned.judge.agreement.aligned > 0.9
    assert aligned.over("untuned judge").clear
    assert aligned.over("constant guess").clear


def test_without_comments_examples_teach_it_and_only_train_ratings_are_shown():
    def imitator(messages):
        taught = {"role": "system", "content": "apology"}
        return model([taught, *messages[1:]] if len(messages) > 2 else messages)

    parts = {"train": thumbs(20, 100), "dev": thumbs(20, 200), "test": thumbs(20, 300)}
    parts = {name: [row | {"comment": ""} for row in rows] for name, rows in parts.items()}
    scripted = Scripted(imitator)
    aligned = redraft.align(write_support_task(), parts, scripted.lm)
    assert (aligned.chosen, aligned.judge.agreement.aligned) == ("yes-no, 8 examples", 1)
    shown = [re.findall(r"order (\d)", json.dumps(messages)) for messages in scripted.requests]
    assert {split for splits in shown for split in splits[:-1]} == {"1"}
    last = [splits[-1] for splits in shown]
    assert set(last[last.index("3") :]) == {"3"}, "test is met only when every choice is made"


def test_token_probabilities_order_texts_that_get_the_same_word():
    def lenient(messages):
        asked = messages[-1]["content"]
        return Unsure("yes", 0.999 if "Sorry" in asked else 0.99) if "Yes or No" in asked else model(messages)

    aligned = redraft.align(write_support_task(), thumbs(), Scripted(lenient).lm)
    assert (list(aligned.dev), aligned.judge.agreement.aligned) == (["untuned", "yes-no"], 1)


@pytest.mark.parametrize(
    ("form", "reply", "expected"),
    [
        ("yes-no", "**No.** It is curt", (0, "")),
        ("yes-no", "<think>no, wait</think>Yes", (1, "")),
        ("mark", "4/5", (0.75, "")),
        ("explained", "It has no fault.\n**Verdict:** Yes", (1, "It has no fault.")),
        ("explained", Unsure("There is no apology. Verdict: no", 0.01, 0.25), (0.25, "There is no apology.")),
        ("explained", "There is no apology", None),
        ("yes-no", "", None),
    ],
)
def test_a_verdict_is_read_from_a_chatty_reply(form, reply, expected):
    lm = redraft.connect(Scripted([reply]).lm)
    if expected is None:
        with pytest.raises(NoVerdictError):
            ask(lm, QUESTIONS[form], "Judge.", ["A text."])
    else:
        assert ask(lm, QUESTIONS[form], "Judge.", ["A text."]) == pytest.approx(expected)


def test_a_reply_that_starts_a_sentence_is_read_from_its_first_tokens_alternatives():
    reply = CutOff("The text is")
    top = [lm15.TopLogprob(word, math.log(p)) for word, p in {"The": 0.5, "Yes": 0.2, " yes": 0.1, "No": 0.1}.items()]
    reply.logprobs = [lm15.TokenLogprob("The", top[0].logprob, top=top)]
    share, _ = ask(redraft.connect(Scripted([reply]).lm), QUESTIONS["yes-no"], "Judge.", ["A text."])
    assert share == pytest.approx(0.75)


def test_a_cap_ends_the_search_and_keeps_the_test():
    scripted = Scripted(model)
    with pytest.raises(InputError, match="takes 80 calls"):
        redraft.align(write_support_task(), thumbs(), scripted.lm, budget=Budget(max_calls=79))
    assert not scripted.requests
    seen = []
    aligned = redraft.align("support.toml", thumbs(), scripted.lm, budget=Budget(max_calls=90), on_progress=seen.append)
    assert {progress.total for progress in seen} == {90}
    assert (list(aligned.dev), len(aligned.test["aligned judge"])) == (["untuned", "yes-no"], 20)
    assert "The cap ended the search early." in aligned.notes
    assert len(scripted.requests) == 60, "two judges on dev, and the untuned one, which won, on test"


def test_all_ratings_are_judged_unless_a_cap_forbids_it_and_then_the_report_says_so(monkeypatch):
    monkeypatch.setattr("redraft.jobs.align.SAMPLE", {"train": 10, "dev": 10, "test": 12})
    whole, roomy, capped = (
        redraft.align(write_support_task(), thumbs(), Scripted(model).lm, budget=Budget(max_calls=calls))
        for calls in (None, 200, 100)
    )
    assert [aligned.judge.agreement.ratings for aligned in (whole, roomy, capped)] == [20, 20, 12]
    assert "32 of the 60 ratings were judged" in " ".join(capped.notes)
    assert len(capped.judge.comments) == 30


def test_calls_lost_in_the_search_are_reported_with_their_cause(cli, server):
    def refuses_some(messages):
        asked = messages[-1]["content"]
        return Fault(400) if "Answer Yes or No" in asked or asked.endswith("Write the rules.") else model(messages)

    server.script = refuses_some
    command = ["align", write_support_task(), "--ratings", write_rows("ratings.jsonl", PAIRS[:9]), *server.flags]
    notes = " ".join(cli(*command, "--json").json["notes"])
    assert re.search(r"on dev: yes-no: 6 calls gave nothing usable \(.*400", notes)
    assert "Writing guidelines: 1 call gave nothing usable" in notes


def test_a_stored_judge_keeps_its_content_and_gives_its_highest_reading_full_marks():
    stored = json.loads(SAMPLE.read_text()) | {"calibration": {"slope": 0.1, "intercept": -0.55}}
    Path("support.judge.json").write_text(json.dumps(stored))
    task = Task.load(write_support_task())
    assert task.definition.metrics[0].judge == stored
    with judging(lambda: redraft.connect(Scripted(model).lm)):
        assert [round(task.metric(message(1), text).value, 2) for text in (GOOD, BAD)] == [1, 0.07]


def test_a_model_that_gives_no_verdict_makes_no_judge():
    with pytest.raises(ModelError, match="gave no verdict"):
        redraft.align(write_support_task(), PAIRS[:6], Scripted(lambda _: "Hmm.").lm, out="judge.json")
    assert not Path("judge.json").exists()


def test_an_outage_writes_nothing_and_the_run_resumes(cli, server):
    command = ["align", write_support_task(), "--ratings", write_rows("ratings.jsonl", PAIRS[:9]), *server.flags]
    server.script = lambda messages: Fault(500) if "apology" in messages[0]["content"] else model(messages)
    assert cli(*command).status == 1
    assert not Path("support.judge.json").exists()
    server.script = model
    result = cli(*command, "--json").json
    assert result["test"]["aligned judge"]["agreement"] == 1
    assert result["usage"]["paid"]["calls"] == 18, "the guidelines on dev, and both judges on test"
    refused = cli(*command, "--out", "ratings.jsonl")
    assert (refused.status, "this command reads" in refused.err) == (2, True)


def test_a_compile_warns_of_a_judge_that_is_no_better_than_chance():
    lm = Scripted(model).lm
    aligned = redraft.align(write_support_task(count=9), [row | {"comment": ""} for row in thumbs(30)], lm)
    assert "no better than chance" in aligned.notes[0]
    compiled = redraft.compile(aligned.task, lm, search_calls=90, baselines=False, track=False)
    assert "no better than chance" in " ".join(compiled.held_out.notes)


@pytest.mark.parametrize(
    ("changes", "warns"),
    [
        ([(0.8, 30)] * 4 + [(0.5, 10)] * 4, True),
        ([(0.8, 30)] * 4 + [(0.8, 10)] * 4, False),
        ([(0.8, 30)] * 2 + [(0.5, 10)] * 6, False),
        ([(0.2, 30)] * 8, False),
    ],
)
def test_the_warning_of_gains_by_length_alone(changes, warns):
    def report(rows):
        scored = [RowResult(key=str(n), inputs={}, output="x" * size, score=s) for n, (s, size) in enumerate(rows)]
        return Report(name="arm", rows=tuple(scored))

    assert bool(length_warning(report([(0.5, 10)] * 8), report(changes))) == warns


@pytest.mark.parametrize(
    ("tail", "metrics"),
    [
        ("", [("aligned_judge", 1)]),
        ('metric = {use = "max_words", limit = 9}', [("max_words", 1)]),
        ('metric = {use = "aligned_judge", judge = "support.judge.json", weight = 2}', [("aligned_judge", 2)]),
        (
            'metric = [{use = "judge", weight = 3}, {use = "max_words", limit = 9}]\nrubric = {kind = "It is kind."}',
            [("aligned_judge", 3), ("max_words", 1)],
        ),
    ],
)
def test_where_a_stored_judge_becomes_the_metric(tail, metrics):
    shutil.copy(SAMPLE, ".")
    assert [(use.use, use.weight) for use in Task.load(write_support_task(tail)).definition.metrics] == metrics


@pytest.mark.parametrize("given_later", [False, True])
def test_a_judge_of_format_1_still_scores(given_later):
    parts, metric = ("support", "Answer.", ["message"]), {"use": "aligned_judge", "judge": str(SAMPLE)}
    task = Task(*parts).with_metric(metric) if given_later else Task(*parts, metric=metric)
    with judging(lambda: redraft.connect(Scripted(model).lm)):
        assert [round(task.metric(message(1), text).value, 2) for text in (GOOD, BAD)] == [1, 0.07]


@pytest.mark.parametrize(
    ("change", "said"),
    [({"format": 2}, "newer redraft"), ({"inputs": ["topic"]}, "align again"), ({"prompt": 3}, "judge.json: prompt")],
)
def test_a_judge_that_does_not_fit_is_refused(change, said):
    Path("support.judge.json").write_text(json.dumps(json.loads(SAMPLE.read_text()) | change))
    with pytest.raises(InputError, match=said):
        Task.load(write_support_task())


def test_the_docs_example(cli, server, capsys):
    page = dict(re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/ratings.md").read_text(), re.S))
    Path("support.toml").write_text(page["toml"])
    Path("messages.csv").write_text("message\n" + "".join(f"Where is order {n}?\n" for n in range(18)))
    with Path("ratings.csv").open("w", newline="") as file:
        file.write(page["csv"])
        csv.DictWriter(file, page["csv"].splitlines()[0].split(",")).writerows(thumbs(46, start=3))
    server.script = model
    aligned, compiled = (cli(*shlex.split(line)[1:], *server.flags) for line in page["bash"].splitlines())
    assert (aligned.status, compiled.status) == (0, 0), compiled.err
    assert re.search(r"aligned judge +100\.0 \[\d\d\.\d, 100\.0\]", aligned.out)
    assert "aligned judge on scripted" in compiled.out
    Path("support.judge.json").unlink()
    assert cli("eval", "variant.json", *server.flags).status == 0, "a variant carries its judge"
    with dspy.context(lm=redraft.connect("scripted", api_base=server.url)):
        exec(page["python"], {})
    assert capsys.readouterr().out.startswith("1.0 (0.")
