"""Each method against cases that were worked out apart from its code."""

import json
import math
from pathlib import Path

import dspy
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.engine import Scripted, Unsure
from support.writer import APPROVE, revise, step_of

import redraft
from redraft import Task
from redraft.models.journal import Journal
from redraft.models.metered import MeteredLM
from redraft.programs.methods import cove, magicore, mctsr
from redraft.programs.steps import tools, votes
from redraft.programs.steps.step_scores import StepScorer, split_steps
from redraft.signatures.verify import FAILED_CODE_CUE

SUM = Task("sum", "Add.", ["question"], label="answer", metric="numeric_match")
SHORT = Task("short", "Be short.", ["question"], checks=[{"use": "max_words", "limit": 1}])


class BySample(Scripted):
    """Drafts by their sample's number, whatever order the threads come in."""

    def __init__(self, drafts, other=()):
        super().__init__(other)
        self.drafts = drafts

    def run(self, task, method, **settings):
        program = redraft.load(task, self.lm, method=method, **settings)
        program.drafter.forward = lambda inputs, sample=0, **_: self.drafts[sample]
        return program(question="?")


def run(task, script, method, **settings):
    model = Scripted(script)
    return redraft.load(task, model.lm, method=method, **settings)(question="Who built it?"), model


def verdicts(*words):
    return json.dumps(dict(enumerate(words)))


def test_samples_are_distinct_calls_and_only_the_first_is_greedy():
    _, model = run(SUM, map(str, range(5)), "self-consistency", samples=5)
    assert sorted(config.temperature for config in model.configs) == [0, 0.7, 0.7, 0.7, 0.7]


def test_votes_are_on_answers_and_a_sample_without_one_abstains():
    assert (
        BySample(["It is 7", "no idea", "18.0", "no idea", "So 18", "no idea"])
        .run(SUM, "self-consistency", samples=6)
        .output
        == "18.0"
    )


@pytest.mark.parametrize(("first", "second", "sure"), [(3, 0, False), (4, 0, True), (5, 1, False), (6, 1, True)])
def test_a_vote_is_settled_by_the_beta_rule(first, second, sure):
    # 1 - 1/16, 1 - 1/32, 1 - 8/128 and 1 - 9/256, against 0.95.
    assert votes.settled(["a"] * first + ["b"] * second + [None] * 9) == sure


def test_four_that_agree_end_the_vote_and_free_text_gets_the_consensus():
    assert len(BySample(["7"] * 8).run(SUM, "self-consistency").attempts) == 4
    texts = ["green frogs sing", "red fox runs", "red fox sleeps now", "a red dog runs"]
    assert BySample(texts).run(SHORT, "self-consistency", samples=4, feedback="self").output == "red fox runs"


@given(st.lists(st.sampled_from([None, 1, 2, 3]), min_size=1))
def test_no_answer_has_more_votes_than_the_winner(answers):
    winner = answers[votes.plurality(answers)]
    assert all(winner is not None and answers.count(winner) >= answers.count(a) for a in answers if a is not None)


def test_best_of_n_ranks_by_the_checks_and_with_none_by_the_steps():
    assert BySample(["a b c", "a b", "a b c d e", "a b c d"]).run(SHORT, "best-of-n").output == "a b"
    scorer = BySample(
        ["4", "5", "6"], lambda m: Unsure(verdicts("no", "no"), *[0.4 if ": 5" in m[-1]["content"] else 0.1] * 2)
    )
    assert scorer.run(SUM, "best-of-n", samples=3).output == "5"


def test_step_scores_come_from_token_probabilities_also_by_way_of_the_journal():
    text, journal = "1. Take 3.5 apples.\n\n2. Add 2.\nSo 6.", Journal(Path("journal.db"))
    for model in (Scripted([Unsure(verdicts("yes", "no", "yes", "no"), 0.9, 0.2, 0.6, 0.3)]), Scripted([])):
        lm = MeteredLM(model.lm, name="m", source=lambda: "m", journal=journal)
        scores = StepScorer(SUM.spec(with_checks=False), lm)({"question": "?"}, text)
        assert (*scores.steps, scores.answer, scores.first_bad) == pytest.approx((0.9, 0.2, 0.6, 0.3, 1))
    plain = StepScorer(SUM.spec(with_checks=False), Scripted([verdicts("yes", "no")]).lm)
    assert plain({"question": "?"}, "6") == ((1,), 0)
    assert split_steps("Mr. Li has 3.5 kg. He buys 12. So 15.5!") == ["Mr. Li has 3.5 kg.", "He buys 12.", "So 15.5!"]


def test_adaptive_refines_only_the_input_that_it_is_unsure_of_and_stops_without_gain():
    assert BySample(["7", "7", "7.0"]).run(SUM, "adaptive").stop_reason == "confident"
    unsure = BySample(["7", "9", "9"], [revise("Redo it."), "So 9"]).run(SUM, "adaptive")
    assert (unsure.output, unsure.stop_reason) == ("So 9", "confident")
    worse = BySample(["7", "7", "9"], [revise("Redo it."), "So 5"]).run(SUM, "adaptive")
    assert (worse.output, worse.stop_reason) == ("7", "no_gain")


def test_reflexion_reflects_only_on_failure_and_keeps_the_latest_reflections():
    trajectory, model = run(
        SHORT, ["a b", revise("R1"), "c d", revise("R2"), "e f", revise("R3"), "g"], "reflexion", reflections=2
    )
    assert (trajectory.output, trajectory.stop_reason) == ("g", "checks_passed")
    assert model.requests[-1][-1]["content"].endswith("Use at most 1.\nR2\nR3")
    assert len(run(SHORT, ["a"], "reflexion")[1].requests) == 1


def test_a_lesson_that_worked_reaches_a_like_input_and_evaluation_learns_nothing():
    run(SHORT, ["a b", revise("Use one word."), "a"], "reflexion", memory="lessons.jsonl", learn=True)
    stored, model = Path("lessons.jsonl").read_text(), Scripted(["a b", revise("Another lesson."), "a", "a"])
    data = [{"question": "Who sold it?"}, {"question": "Name a colour."}]
    redraft.evaluate(SHORT, model.lm, method="reflexion", data=data, threads=1, memory="lessons.jsonl", learn=True)
    assert ["Use one word." in model.requests[n][-1]["content"] for n in (0, 3)] == [True, False]
    assert Path("lessons.jsonl").read_text() == stored


def choose(tool, given=""):
    return json.dumps({"tool": tool, "input": given})


def test_critic_shows_the_tools_own_output_to_critic_and_refiner():
    script = ["12 * 12 = 142", choose("calculator", "12 * 12 = 142"), choose("none"), revise("It is 144."), "144"]
    trajectory, model = run(SUM, script, "critic", rounds=1)
    assert trajectory.output == "144"
    assert all("calculator(12 * 12 = 142): 144" in messages[-1]["content"] for messages in model.requests[3:])


def test_a_failed_tool_is_evidence_and_the_verdict_is_still_the_critics():
    def stock(item: str, shop: int) -> str:
        """Looks an item up."""
        raise OSError(f"shop {shop} at http://inside.example/api is closed")

    script = ["7", choose("stock", '{"item": "pen", "shop": 3}'), APPROVE]
    trajectory, _ = run(SUM, script, "critic", tools=[dspy.Tool(stock)], tool_turns=1)
    assert trajectory.stop_reason == "approved"
    assert trajectory.attempts[0].critique.evidence.endswith("it failed: shop 3 at a server is closed")


def test_a_tool_may_be_async_and_its_json_input_may_come_unquoted():
    async def add(a: int, b: int) -> int:
        return a + b

    script = ["7", choose("add", {"a": 2, "b": 3}), '{"tool": "none"}', APPROVE]
    trajectory, _ = run(SUM, script, "critic", tools=add)
    assert trajectory.attempts[0].critique.evidence == 'add({"a": 2, "b": 3}): 5'
    assert run(SUM, ["7", *script[2:]], "critic", tools=add)[0].stop_reason == "approved"


def test_documents_that_no_tool_would_read_are_refused():
    Path("docs").mkdir()
    Path("docs/a.md").write_text("Cats sleep.")
    with pytest.raises(redraft.InputError, match="only the search tool reads documents"):
        run(SUM, [], "critic", documents=Path("docs"), tools="calculator")


def test_search_finds_the_best_passage_and_then_the_next():
    Path("docs").mkdir()
    Path("docs/a.md").write_text("Cats sleep a lot.\n\nThe mill bridge was built by Ada.\n\nA bridge spans a river.")
    script = ["Bo built the mill bridge.", choose("search", "mill bridge"), revise("It was Ada."), "Ada"]
    evidence = run(SUM, script, "critic", documents="docs", rounds=1)[0].attempts[0].critique.evidence
    assert [line.partition(": ")[2] for line in evidence.splitlines()] == [
        "The mill bridge was built by Ada.",
        "A bridge spans a river.",
    ]


def test_documents_are_searched_even_if_the_model_would_not():
    Path("docs").mkdir()
    Path("docs/a.md").write_text("Cats sleep a lot.\n\nThe mill bridge was built by Ada.")
    model = Scripted(["Bo", choose("none"), revise("It was Ada."), "Ada"])
    redraft.load(SUM, model.lm, method="critic", documents="docs", rounds=1)(question="Who built the bridge?")
    assert all("built by Ada." in messages[-1]["content"] for messages in model.requests[2:])


def test_the_critic_of_code_that_failed_its_tests_is_asked_why():
    checks = [{"use": "python_tests", "column": "question"}]
    model = Scripted(["def f(): return 1", revise("It returns 1."), "def f(): return 2"])
    task = Task("code", "Write f.", ["question"], checks=checks)
    assert redraft.load(task, model.lm, method="critic")(question="assert f() == 2").output == "def f(): return 2"
    assert model.requests[1][-1]["content"].endswith(FAILED_CODE_CUE)
    assert FAILED_CODE_CUE not in model.requests[2][-1]["content"]


def test_critic_runs_a_draft_that_is_a_program_and_checks_facts_after_self_refine():
    task = Task("sum", "Add.", ["question"], label="answer", metric="program_answer")
    script = ["print(1/0)", revise("Be tidy."), "print(1/0)", revise("It divides by zero."), "print(1)"]
    trajectory, _ = run(task, script, "critic", rounds=2, self_refine_rounds=1)
    assert [a.critique and "ZeroDivisionError" in a.critique.evidence for a in trajectory.attempts] == [
        False,
        True,
        None,
    ]


@pytest.mark.parametrize("expression", ["9**9**9", "__import__('os')", "1/0", "'a' * 9", "(-8) ** 0.5"])
def test_the_calculator_does_arithmetic_only(expression):
    assert tools.calculator("$1,200 / (2^2 + 4)") == "150"
    with pytest.raises((ValueError, ArithmeticError, TypeError)):
        tools.calculator(expression)


def test_the_calculator_does_not_round():
    sums = ["1234567*7654321", "12345678901.25+0.5", "0.1+0.2", "3**40", "16**0.5", "-7//2"]
    expected = ["9449772114007", "12345678901.75", "0.3", "12157665459056928801", "4", "-4"]
    assert list(map(tools.calculator, sums)) == expected


def test_coves_questions_hold_no_sentence_of_the_draft():
    plan = "The tower was built in 1925. When was it built?\nWho says it is in Lyon?\n\u5728\u54ea\u91cc\uff1f"
    asked = cove.open_questions(plan, "The tower was built in 1925. It is in Lyon.", "")
    assert asked == ["When was it built?", "\u5728\u54ea\u91cc\uff1f"]
    assert cove.open_questions("What is 3.4 rounded?\nWhy 4?", "4", "") == ["What is 3.4 rounded?"]


@pytest.mark.parametrize(("verdict", "output"), [("Consistent. Both say so.", "Bo"), ("Consistent. But not Bo.", "Al")])
def test_cove_reads_an_explained_agreement(verdict, output):
    replies = {"plan": "Who designed it?", "cross-check": verdict, "refine": "Al"}
    assert run(SUM, lambda m: replies.get(step_of(m), "Bo"), "cove", form="factor-revise")[0].output == output


def test_prose_after_the_scorers_json_is_no_verdict():
    model = Scripted([f"{verdicts('yes', 'yes')} There are no errors."])
    assert StepScorer(SUM.spec(with_checks=False), model.lm)({"question": "?"}, "6") == ((1,), 1)


def test_a_debater_who_only_agrees_keeps_its_vote_and_a_debate_shrinks_to_a_cap():
    model = BySample(["5", "So 5", "6"], lambda messages: "7" if messages[-1]["content"].endswith("6") else "I agree.")
    assert model.run(SUM, "debate").output == "5"
    assert redraft.load(SUM, model.lm, method="debate").within(4).settings.agents == 2


@pytest.mark.parametrize(("form", "calls"), [("joint", 3), ("two-step", 4), ("factored", 5), ("factor-revise", 7)])
def test_cove_makes_the_papers_calls_and_verifies_without_the_draft(form, calls):
    plan = "1. Who designed it?\n2. Was it Brunel?\n3. When was Brunel born?\nQ4: Where does it stand?"
    replies = {
        "plan": plan,
        "answer": "Eiffel, in Paris.",
        "cross-check": "It names the wrong man.",
        "refine": "Eiffel",
    }
    trajectory, model = run(SUM, lambda messages: replies.get(step_of(messages), "Brunel"), "cove", form=form)
    assert (trajectory.output, len(model.requests)) == ("Eiffel", calls)
    assert "Brunel" not in str(model.asked("answer"))
    assert "List up to 3 questions" in model.asked("plan")[0][-1]["content"].splitlines()[-1]


def test_debaters_see_only_the_round_before_and_the_last_round_votes():
    def reconsider(messages):
        return {"1": "9", "2": "pass", "3": "So 9"}[messages[-1]["content"][-1]]

    model = BySample(["1", "2", "3"], reconsider)
    trajectory = model.run(SUM, "debate")
    assert (trajectory.output, [a.parent for a in trajectory.attempts]) == ("9", [None, None, None, 0, 1, 2])
    assert "9" not in str(model.requests)


def test_debaters_may_be_different_models(cli, server):
    flags = ["--method", "debate", "--set", "models=big,small", "--set", "agents=2", *server.flags]
    assert cli("run", "constrained", "--input", "concepts=a,b,c,d", *flags).status == 0
    assert sorted(body["model"] for body in server.bodies) == ["big", "big", "small", "small"]


def test_mctsr_values_backup_and_selection():
    assert mctsr.value([0.2, 0.8]) == pytest.approx(0.35)
    assert mctsr.backed_up([None, 0, 1, 0], [0.2, 0.4, 1.0, 0.6]) == pytest.approx([0.45, 0.7, 1.0, 0.6])
    # The root is at (0.6 + 0.5) / 2. Its child is at 0.5 + c * sqrt(ln 3), which passes that from c = 0.048.
    assert [mctsr.select([None, 0], [[0.6, 0.6], [0.5]], c) for c in (0.04, 0.05)] == [0, 1]
    # Three children, one of them as good as it, close the root.
    assert mctsr.select([None, 0, 0, 0], [[0.9], [0.1], [0.9], [0.2]], 0) == 2


def test_mctsr_makes_three_calls_and_four_a_rollout_and_never_picks_the_dummy():
    grades, texts = {"I don't know.": 100, "first": 0, "second": 60, "third": 20}, iter(["first", "second", "third"])

    def script(messages):
        if step_of(messages) == "grade":
            return json.dumps({"grade": grades[messages[-1]["content"].rpartition("Draft: ")[2]]})
        return revise("Wrong.") if step_of(messages) == "critique" else next(texts)

    trajectory, model = run(SUM, script, "mctsr", rounds=2)
    assert (trajectory.output, len(model.requests)) == ("second", 11)


def test_magicore_routes_at_three_samples():
    assert magicore.confidence([1, 1, 2], [1, 1, 1]) == pytest.approx(
        1 - (math.log(3) - 2 / 3 * math.log(2)) / math.log(3)
    )
    assert not magicore.is_easy([1, 2, 3], [0.5, 0.5, 0.5], 0.6)
    assert magicore.is_easy([1, 2, 3], [0.7, 0.5, 0.5], 0.6)
    assert magicore.is_easy([1, 1, 1], [0.1, 0.1, 0.1], 0.6)
    assert not magicore.is_easy([1, 2, 3], [1, 1, 1], magicore.MagicoreSettings().mean_reward)
    assert not magicore.is_easy([None, None, None], [1, 1, 1], 0.6)


def test_magicore_points_its_reviewer_at_the_bad_step_and_weighs_the_vote():
    def script(messages):
        step, last = step_of(messages), messages[-1]["content"]
        if step == "score":
            return Unsure(verdicts("yes", "no", "no"), 0.9, *[0.8 if "So 9" in last else 0.1] * 2)
        return revise("Redo it.") if step == "critique" else "Add.\nSo 9" if "So 3" in last else "Add.\nSo 4"

    model = BySample([f"Add.\nSo {n}" for n in (1, 1, 3)], script)
    assert model.run(SUM, "magicore").output == "Add.\nSo 9"
    assert any(m[-1]["content"].endswith("step 2: 1/10. Look first at step 2: So 3") for m in model.asked("critique"))
