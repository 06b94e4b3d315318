"""Each reviewer's credit, and the score of the trained reviewers with no model."""

import random
import re

import pytest
from support.engine import Scripted
from support.writer import APPROVE

import redraft
from redraft.cli import compile_report
from redraft.core.attempt import Attempt
from redraft.core.finding import Finding
from redraft.core.trajectory import Trajectory
from redraft.evaluation.credit import credit_reviewers, reasons
from redraft.evaluation.diagnosis import diagnose
from redraft.evaluation.heldout import HeldOut
from redraft.evaluation.report import Report, RowResult
from redraft.models import context
from redraft.tracking.metrics import compile_metrics


def attempt(text, parent=None, fixed_by="", **values):
    """A value of 0 is an objection, and any other has no message."""
    findings = [Finding(source=name, value=v, message="" if v else f"{name} objects") for name, v in values.items()]
    return Attempt(text=text, parent=parent, fixed_by=fixed_by, findings=findings)


def row(*attempts, scores, pick=-1):
    trajectory = Trajectory(attempts=attempts, pick=pick % len(attempts), stop_reason="round_limit")
    key = attempts[0].text
    return RowResult(key=key, inputs={"q": key}, trajectory=trajectory, score=scores[pick], attempt_scores=scores)


FIXED = row(
    attempt("go um to Rome", length=0, style=0, tagger=0.2, likelihood=0.1),
    attempt("go to Rome", 0, "tagger", length=1, style=0, tagger=0.9),
    scores=(0, 1),
)
REWRITTEN = row(attempt("b", critic=0, likelihood=0.1), attempt("B", 0, critic=0, likelihood=0.9), scores=(1, 0))
OUTVOTED = row(
    attempt("c", agreement=0.25, likelihood=0.9), attempt("C", agreement=0.5, likelihood=0.8), scores=(0.2, 0.6)
)
FIXED_THEN_REWRITTEN = row(
    attempt("d", length=1), attempt("dd", 0, "tagger", length=0), attempt("D", 1, length=1), scores=(0.5, 0, 0.5)
)
KEPT = row(attempt("e", length=0), attempt("E", 0, "tagger", length=0), scores=(0, 1), pick=0)
REPEATED = row(attempt("f", critic=0), attempt("f", 0), scores=(1, 1))
REPORT = Report(name="tuned", rows=[FIXED, REWRITTEN, OUTVOTED, FIXED_THEN_REWRITTEN, KEPT, REPEATED])


def test_each_reviewer_is_credited_with_the_results_that_it_changed():
    assert {one.reviewer: (one.changed, one.better, one.worse) for one in credit_reviewers(REPORT)} == {
        "tagger": (2, 1, 0),
        "length": (2, 1, 0),
        "critic": (1, 0, 1),
        "agreement": (1, 1, 0),
        "style": (0, 0, 0),
        "likelihood": (0, 0, 0),
    }


def test_a_fix_with_no_message_is_put_in_words():
    assert reasons(FIXED.trajectory) == {"length": "length objects", "tagger": 'Remove "um".'}


def test_a_fix_is_not_counted_as_a_round():
    (first,) = diagnose(REPORT).rounds
    assert (first.n, first.better, first.worse) == (3, 1, 1)


@pytest.mark.parametrize(("right", "said"), [(2, None), (19, "not clearly below"), (30, "clearly above")])
def test_the_verdict_says_when_no_model_is_as_good(right, said):
    def report(name, count):
        return Report(name=name, rows=[RowResult(key=str(n), inputs={"q": n}, score=n < count) for n in range(30)])

    arms = {name: report(name, count) for name, count in {"draft": 0, "untuned": 0, "tuned": 20}.items()}
    verdict = HeldOut(**arms, no_model=report("no model", right), rounds=1, test_rows=30).verdict
    assert re.findall(r"no language model: .* alone, which is (.*) the variant", verdict) == [said] * bool(said)


TOPICS = {"billing": "invoice refund charge", "login": "password account locked", "shipping": "parcel courier late"}


def compile_topics(is_wrong):
    """The words give the topic, but the last four test rows have another label."""

    def script(messages):
        if not context.current().step.startswith("draft"):
            return APPROVE
        number = int(re.search(r"\d+", messages[-1]["content"])[0])
        return list(TOPICS)[(number + is_wrong(number)) % 3]

    rng, topics = random.Random(0), list(TOPICS) * 34
    rows = [
        {"ticket": f"ticket {n}: {' '.join(rng.sample(TOPICS[topic].split(), 2))}", "topic": topic}
        for n, topic in enumerate(topics[:100])
    ]
    data = {"train": rows[:60], "dev": rows[60:80], "test": rows[80:96] + [r | {"topic": "other"} for r in rows[96:]]}
    task = redraft.Task("topics", "Name the topic.", ["ticket"], label="topic", metric="exact_match", data=data)
    return redraft.compile(task, Scripted(script).lm, track=False, baselines=False)


def test_a_compile_shows_the_credit_and_the_score_with_no_model_everywhere(capsys, tmp_path):
    result = compile_topics(lambda number: number % 4 == 0)
    test = result.to_json()["test"]
    alone = test["reports"][-1]
    assert [alone[key] for key in ("name", "score", "calls_per_row", "tokens_per_row")] == ["no model", 0.8, 0, 0]
    assert test["diagnosis"]["reviewers"][0] == {"reviewer": "classifier", "changed": 5, "better": 4, "worse": 0}
    assert "not clearly below the variant" in test["verdict"]
    assert result.to_records()[-1]["name"] == "no model"
    metrics = compile_metrics(result.search, result.held_out)
    assert (metrics["no_model_score"], metrics["reviewer_classifier_better"]) == (0.8, 4)
    view = result._repr_html_()
    assert all(text in view for text in ("<td>no model</td>", "classifier</td><td>5</td>", "fix of #1 by classifier"))
    compile_report.compiled(result, tmp_path, capped=False)
    out = capsys.readouterr().out
    assert re.search(r"or: no model +80\.0 .* 0\.0 +0 ", out)
    assert re.search(r"\n *classifier +5 +4 +0", out)
    assert re.search(r"4 test rows that refining improved\n.*\n  Draft: \w+\n  Critique \(classifier\): .+\n  Fix", out)


def test_reviewers_that_the_variant_does_not_need_are_still_scored_alone():
    result = compile_topics(lambda number: False)
    assert (result.variant.settings.trained, result.held_out.no_model.score) == ((), 0.8)
