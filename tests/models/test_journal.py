from contextlib import nullcontext, suppress

import dspy
import pytest
from support.agents import tagged
from support.engine import Scripted
from support.provider import Rules
from support.writer import concepts_task

import redraft
from redraft import Budget, InputError
from redraft.core.errors import BadReplyError, BudgetSpentError
from redraft.jobs.evaluate import job
from redraft.models.journal import Journal
from redraft.models.judge import NoVerdictError
from redraft.models.meter import metering
from redraft.models.metered import MeteredLM
from redraft.models.verdict import QUESTIONS, ask

DEEPSEEK = "deepseek/deepseek-chat"


def journaled(model, path):
    return MeteredLM(model.lm, name="m", source=lambda: "m", journal=Journal(path))


def test_a_call_that_died_with_its_process_counts_against_the_cap(tmp_path):
    path = tmp_path / "journal.db"
    dying = journaled(Scripted(["unseen"]), path)
    dying.journal.end = lambda *args: None
    with metering(Budget(max_calls=2)):
        dying("first")
    resumed = journaled(Scripted(["a", "b"]), path)
    with metering(Budget(max_calls=2)):
        assert resumed("first") == ["a"]
        with pytest.raises(BudgetSpentError):
            resumed("second")


def test_samples_are_kept_apart(tmp_path):
    lm = journaled(Scripted(["a", "b"]), tmp_path / "journal.db")
    assert [lm("same", temperature=0.7, rollout_id=n) for n in (1, 2, 1)] == [["a"], ["b"], ["a"]]


def test_a_damaged_journal_says_what_to_do(tmp_path):
    (tmp_path / "journal.db").write_text("not a database, " * 20)
    with pytest.raises(InputError, match="--no-cache"):
        Journal(tmp_path / "journal.db")


@pytest.mark.parametrize("by_name", [False, True])
def test_a_plain_call_keeps_no_journal_unless_its_model_is_from_connect(hosted, home, by_name):
    server = hosted(Rules(DEEPSEEK))
    model = DEEPSEEK if by_name else dspy.LM(DEEPSEEK)
    for program in (
        redraft.SelfRefine(concepts_task(), model, rounds=0),
        redraft.load(concepts_task(), model, rounds=0),
    ):
        program(concepts=["sea"])
    with dspy.context(lm=dspy.LM(DEEPSEEK)):
        redraft.SelfRefine("question -> answer", rounds=0)(question="Why?")
    assert (len(server.calls), (home / "journal.db").exists()) == (3, False)
    for _ in range(2):
        redraft.SelfRefine(concepts_task(), redraft.connect(model), rounds=0)(concepts=["sea"])
    assert len(server.calls) == 4


def test_a_job_keeps_a_journal_for_a_plain_model(hosted):
    hosted(Rules(DEEPSEEK))
    reports = [redraft.evaluate(concepts_task(), dspy.LM(DEEPSEEK), limit=2, rounds=0) for _ in range(2)]
    assert [report.usage.paid.calls for report in reports] == [2, 0]


@pytest.mark.parametrize("junk", ["Junk.", "", '{"city": '])
@pytest.mark.parametrize("in_job", [False, True])
def test_an_unreadable_reply_is_not_replayed(provider, junk, in_job):
    replies = iter([junk, '{"city": "Oslo", "people": 7}'])
    server = provider(Rules("hosted_vllm/nova"), lambda messages: next(replies))
    program = redraft.SelfRefine("question -> city, people: int", redraft.connect(server.lm()), rounds=0)
    for _ in range(3):
        with suppress(BadReplyError), job(program.models, None, 1) if in_job else nullcontext():
            result = program(question="Where?")
    assert (result.city, len(server.calls)) == ("Oslo", 2)


def test_no_unreadable_reply_to_a_module_of_your_own_is_replayed(provider):
    reply = ["Hm."]
    server = provider(Rules("hosted_vllm/nova"), lambda messages: reply[0])
    program = redraft.SelfRefine(dspy.Predict("question -> city"), redraft.connect(server.lm()), rounds=0)
    with pytest.raises(BadReplyError), job(program.models, None, 1):
        program(question="Where?")
    reply[0] = tagged(city="Oslo")
    with job(program.models, None, 1):
        assert program(question="Where?").city == "Oslo"


def test_a_judges_unreadable_verdict_is_not_replayed(provider):
    replies = iter(["Hm.", "Yes"])
    lm = redraft.connect(provider("deepseek", lambda messages: next(replies)).lm())
    with pytest.raises(NoVerdictError):
        ask(lm, QUESTIONS["yes-no"], "Judge.", ["A text."])
    assert ask(lm, QUESTIONS["yes-no"], "Judge.", ["A text."])[0] == 1


@pytest.mark.parametrize(
    ("model", "released"),
    [("openai/gpt-5.4-mini", {}), ("gemini/gemini-3.5-flash", {"temperature": 0.0, "max_tokens": 2048})],
)
def test_a_reply_journaled_under_the_released_defaults_still_answers(hosted, model, released):
    server = hosted(Rules(model))
    assert redraft.connect(dspy.LM(model, **released))("Hi") == redraft.connect(model)("Hi")
    assert len(server.calls) == 1
