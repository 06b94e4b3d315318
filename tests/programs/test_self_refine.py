import asyncio

import dspy
import pytest
from dspy import lm15
from hypothesis import given
from hypothesis import strategies as st
from support.engine import CutOff, Scripted
from support.files import write_rows
from support.writer import APPROVE, revise

import redraft
from redraft import Critic, Score, SelfRefine, Task
from redraft.core.errors import BadReplyError, ContextOverflowError

MORE = revise("Say more.")
PLAIN = Task("poem", "Write a line.", ["topic"])
RUBRIC = Task("poem", "Write a line.", ["topic"], rubric={"rhythm": "It scans."})


def has_river(inputs, output):
    return Score(1) if "river" in output else Score(0.5 * ("water" in output), "missing word: river")


CHECKED = Task("poem", "Write a line.", ["topic"], checks=[has_river])


def run(replies, task=PLAIN, **settings):
    model = Scripted(replies)
    return SelfRefine(task, model.lm, **settings)(topic="rain"), model


@pytest.mark.parametrize(
    ("replies", "settings", "stop_reason", "output"),
    [
        (["a"], {"rounds": 0}, "round_limit", "a"),
        (["a", APPROVE], {}, "approved", "a"),
        (["a", revise("I doubt it is correct"), "b", APPROVE], {}, "approved", "b"),
        (["a", MORE, "b", revise("more!"), "c"], {"rounds": 2}, "round_limit", "c"),
        (["a", MORE, "b", revise("back"), "a"], {}, "repeated", "a"),
        (["a", MORE, "Sure!\n<final>b</final>"], {"repair": "hint", "rounds": 1}, "round_limit", "b"),
        (["a", MORE, "<unchanged/>"], {}, "repeated", "a"),
        (["a"], {"ask_critic": False}, "no_feedback", "a"),
        (["a b c d", MORE, "a b c e"], {"stop_similarity": 0.7}, "unchanged", "a b c e"),
        (["a", MORE, "b"], {"similarity": lambda one, other: 1.0}, "unchanged", "b"),
        (["a", MORE, "b"], {"stop_when": lambda attempts: attempts[-1].text == "b"}, "own_rule", "b"),
    ],
)
def test_the_loop_stops_and_says_why(replies, settings, stop_reason, output):
    trajectory, model = run(replies, **settings)
    assert (trajectory.stop_reason, trajectory.output) == (stop_reason, output)
    assert trajectory.usage.calls == len(model.requests) == len(replies)


def test_embeddings_can_judge_that_little_changed():
    embedder = dspy.Embedder(lambda texts: [[1.0, len(text) / 100] for text in texts], caching=False)
    trajectory, _ = run(["a cat", MORE, "the feline"], similarity=redraft.embedding_similarity(embedder))
    assert trajectory.stop_reason == "unchanged"


def test_a_score_threshold_stops_the_loop():
    trajectory, _ = run(["a", revise("Limps.", rhythm=2), "b", revise("Nearly.", rhythm=4)], RUBRIC, stop_score=0.8)
    assert (trajectory.stop_reason, trajectory.output) == ("score_reached", "b")


def test_best_picks_by_the_critics_marks_and_rates_the_last_attempt_too():
    replies = ["a", revise("x", rhythm=2), "b", revise("y", rhythm=4), "c", revise("z", rhythm=1)]
    assert run(replies, RUBRIC, rounds=2, pick="best")[0].output == "b"
    assert run(replies, RUBRIC, rounds=2, pick="last")[0].output == "c"


def test_every_step_is_told_the_whole_rubric():
    _, model = run(["a", MORE, "b"], RUBRIC, rounds=1)
    assert all("rhythm: It scans." in messages[0]["content"] for messages in model.requests)


def test_a_checks_message_reaches_the_refiner_word_for_word_even_over_an_approval():
    trajectory, model = run(["dry", APPROVE, "a river"], CHECKED)
    assert model.requests[-1][-1]["content"] == "Topic: rain\nDraft: dry\nFeedback: missing word: river"
    assert (trajectory.stop_reason, trajectory.output) == ("checks_passed", "a river")


@given(
    st.lists(st.sampled_from(["dry", "dust", "water", "water too", "river"]), min_size=4, max_size=4),
    st.sampled_from(["last", "best"]),
)
def test_an_attempt_that_checks_worse_is_never_the_pick(texts, pick):
    trajectory, _ = run(texts, CHECKED, ask_critic=False, pick=pick)
    assert has_river({}, trajectory.output).value == max(has_river({}, a.text).value for a in trajectory.attempts)


@pytest.mark.parametrize(
    ("replies", "parents", "stop_reason"),
    [
        (["dry", "dry", "water", "river"], [None, 0, None, 2], "checks_passed"),
        (["water", "dust", "dry", "dusty"], [None, 0, None, 2], "round_limit"),
        (["dry", "water", "water too", "river"], [None, 0, 1, None], "checks_passed"),
        (["dry", CutOff("dry dry"), "dust", "water"], [None, None, 1], "round_limit"),
        (["", "dry", "", "river"], [None, None], "checks_passed"),
    ],
)
def test_a_stuck_loop_may_start_over_from_a_sampled_draft(replies, parents, stop_reason):
    trajectory, model = run(replies, CHECKED, ask_critic=False, start_over=True)
    assert ([a.parent for a in trajectory.attempts], trajectory.stop_reason) == (parents, stop_reason)
    assert len(model.requests) == len(replies)
    assert has_river({}, trajectory.output).value == max(has_river({}, reply).value for reply in map(str, replies))


def test_a_new_draft_is_refined_without_the_old_ones():
    _, model = run(["dry", "dust", "water", "river"], CHECKED, ask_critic=False, start_over=True)
    assert model.requests[-1][-1]["content"] == "Topic: rain\nDraft: water\nFeedback: missing word: river"


@given(st.lists(st.sampled_from(["dry", "dust", "water", "water too", ""]), min_size=9, max_size=9), st.booleans())
def test_starting_over_takes_no_more_calls_than_the_rounds_allow(texts, ask_critic):
    model = Scripted(["dry", *texts])
    program = SelfRefine(CHECKED, model.lm, ask_critic=ask_critic, start_over=True)
    assert program(topic="rain").usage.calls <= program.most_calls == 4 + 3 * ask_critic


def test_the_loop_never_starts_over_from_the_users_own_draft_or_without_checks():
    program = SelfRefine(CHECKED, Scripted(["mine"]).lm, ask_critic=False, start_over=True)
    assert program.run({"topic": "rain"}, draft="mine").stop_reason == "repeated"
    assert run(["a", MORE, "a"], start_over=True)[0].stop_reason == "repeated"


def test_under_self_feedback_the_checks_change_nothing():
    replies = ["a river", MORE, "dry", APPROVE]
    (checked, one), (plain, other) = run(replies, CHECKED, feedback="self"), run(replies, PLAIN)
    assert one.requests == other.requests
    assert checked.attempts == plain.attempts
    assert checked.output == "dry"


@pytest.mark.parametrize(
    ("replies", "fault"),
    [
        (["a", MORE, "b", ""], "critique: empty reply"),
        (["a", MORE, "b", "???"], "critique: unreadable reply"),
        (["a", MORE, "b", revise("again"), "  \n"], "refine: empty reply"),
        (["a", MORE, "b", revise("again"), CutOff("half a sen")], "refine: cut-off reply"),
        (["a", MORE, "b", revise("again"), "<think>Let me see"], "refine: cut-off reply"),
    ],
)
def test_a_bad_reply_keeps_the_last_good_attempt_and_is_counted_with_no_hidden_retry(replies, fault):
    trajectory, model = run(replies)
    assert (trajectory.output, trajectory.stop_reason) == ("b", "bad_reply")
    assert [reply[: len(fault)] for reply in trajectory.bad_replies] == [fault]
    assert len(model.requests) == len(replies)


def test_with_no_draft_there_is_no_output():
    with pytest.raises(BadReplyError, match="draft: empty reply"):
        run([""])


@pytest.mark.parametrize("reply", ["<think>Hm.</think>\nthe line", "Hm.</think>the line"])
def test_thinking_is_kept_out_of_the_answer(reply):
    assert run([reply], rounds=0)[0].output == "the line"


def test_echoed_labels_are_cut_but_the_users_own_lines_stay():
    assert run(["a", MORE, "Draft: b"], rounds=1)[0].output == "b"
    assert run(["Form\nFeedback: none", MORE, "Form!\nFeedback: some"], rounds=1)[0].output == "Form!\nFeedback: some"


@pytest.mark.parametrize(
    ("task", "reply", "output"),
    [
        (PLAIN, "Topic: Rain falls.", "Rain falls."),
        (PLAIN, "Title: Rain falls.", "Title: Rain falls."),
        (PLAIN, "Topic: rain\nIt falls.", "Topic: rain\nIt falls."),
        (Task("poem", 'Start with "Topic:".', ["topic"]), "Topic: Rain falls.", "Topic: Rain falls."),
    ],
)
def test_a_draft_loses_an_inputs_echoed_label(task, reply, output):
    assert run([reply], task, rounds=0)[0].output == output


def test_a_draft_keeps_a_label_that_its_examples_or_its_input_have():
    taught = SelfRefine(PLAIN, Scripted(["Topic: Rain."]).lm, rounds=0)
    taught.drafter.predict.demos = [taught.drafter.example({"topic": "sun"}, "Topic: Sun.")]
    assert taught(topic="rain").output == "Topic: Rain."
    assert SelfRefine(PLAIN, Scripted(["Topic: Rain."]).lm, rounds=0)(topic="topic: rain").output == "Topic: Rain."


def test_the_refiner_sees_the_history_within_its_allowance_and_the_critic_sees_none():
    texts = ["first", "fix one", "second", "fix two", "third", "fix three", "fourth"]
    replies = [revise(text) if text.startswith("fix") else text for text in texts]
    prompts = [messages[-1]["content"] for messages in run(replies)[1].requests]
    assert all(text in prompts[-1] for text in texts[:-1])
    assert "second" not in prompts[-2]
    short = run(replies, history_tokens=15)[1].requests[-1][-1]["content"]
    assert "first" not in short
    assert "second" in short


def test_overflow_sheds_history_and_then_names_the_step():
    def small_model(limit):
        def script(messages):
            prompt = messages[-1]["content"]
            if len(prompt) > limit:
                return lm15.InvalidRequestError("the request exceeds the available context size")
            return MORE if prompt.startswith("Draft:") else f"{next(counter)} " * 20

        counter = iter(range(99))
        return SelfRefine(PLAIN, Scripted(script).lm, rounds=5)

    assert len(small_model(160)(topic="rain").attempts) == 6
    with pytest.raises(ContextOverflowError, match="the refine step"):
        small_model(65)(topic="rain")


def test_each_role_may_have_its_own_model():
    writer, judge = Scripted(["a", "b"], "writer"), Scripted([MORE], "judge")
    critic = Critic(PLAIN.spec(with_checks=False), judge.lm)
    trajectory = SelfRefine(PLAIN, writer.lm, critic=critic, rounds=1)(topic="rain")
    assert (trajectory.output, len(writer.requests), len(judge.requests)) == ("b", 2, 1)
    assert {step: spend.calls for step, spend in trajectory.usage.steps.items()} == {
        "draft": 1,
        "critique": 1,
        "refine": 1,
    }


def test_it_starts_from_the_users_draft():
    assert SelfRefine(PLAIN, Scripted([MORE, "b"]).lm, rounds=1).run({"topic": "rain"}, draft="mine").output == "b"


@pytest.mark.parametrize("name", ["critique", "draft", "demos", "lm", "config", "history", "two words"])
def test_an_input_may_have_any_name(name):
    model = Scripted(["a", MORE, "b"])
    SelfRefine(Task("t", "Write.", [name]), model.lm, rounds=1)(**{name: "the value"})
    assert ["the value" in messages[-1]["content"] for messages in model.requests] == [True] * 3


def test_a_tasks_own_examples_are_in_the_request():
    write_rows("critiques.jsonl", [{"topic": "sun", "draft": "hot", "critique": "Too short."}])
    _, model = run(["a", APPROVE], Task("t", "Write.", ["topic"], critique={"examples": "critiques.jsonl"}))
    assert [message["content"] for message in model.requests[1][1:3]] == [
        "Draft: hot\nTopic: sun",
        '{"verdict": "revise", "feedback": "Too short."}',
    ]


def test_it_runs_on_dspys_model_asynchronously_and_leaves_dspys_settings_alone():
    model = Scripted(["a", APPROVE])
    with dspy.context(lm=model.lm):
        assert asyncio.run(SelfRefine(PLAIN).acall(topic="rain")).output == "a"
    assert (dspy.settings.lm, dspy.settings.adapter) == (None, None)


@pytest.mark.parametrize("settings", [{"rounds": -1}, {"pick": "first"}, {"round": 2}, {"feedback": "checks"}])
def test_a_wrong_setting_is_refused(settings):
    with pytest.raises(redraft.InputError):
        SelfRefine(PLAIN, **settings)
