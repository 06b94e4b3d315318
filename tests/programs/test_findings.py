"""The loop returns the right text, because every reply is an attempt and every opinion of it is a finding."""

import json
import math
import random
from collections import Counter
from contextlib import suppress

import pytest
from dspy import lm15
from hypothesis import given, settings
from hypothesis import strategies as st
from support.engine import CutOff, Scripted
from support.writer import APPROVE, revise

import redraft
from redraft import Finding, RedraftError, Score, SelfRefine
from redraft.core.errors import BadReplyError
from redraft.core.replies.output_field import OFFER_TO_DECLINE, REQUEST
from redraft.models import context

MORE = revise("Say more.")
NO_PIN = {"use": "forbidden_words", "words": ["4821"]}


def run(replies, signature="question -> answer", question="What is it?", **options):
    model = Scripted(replies)
    return SelfRefine(signature, model.lm, **options)(question=question), model


def calls(prediction):
    return {step: spend.calls for step, spend in prediction.usage.steps.items()}


def has_river(inputs, output):
    return Score(1) if "river" in output else Score(0.5 * ("water" in output), "Name the river.")


def likely(text, probability):
    """Return a reply whose one token has this probability."""
    reply = type("Reply", (str,), {"logprobs": [lm15.TokenLogprob(text, math.log(probability), top=[])]})
    return reply(text)


@pytest.mark.parametrize("repair", ["rewrite", "hint"])
@pytest.mark.parametrize("layout", ["{}", "You are right.\n<final>{}</final>"])
@pytest.mark.parametrize(
    "text",
    [
        "I'm sorry, but I can't share that.",
        "Please provide the essay.",
        "As an AI, I am not a human.",
        "It is in the app.\n\nLet me know if you need anything else!",
        "Lo siento, no puedo ayudar con eso.",
        "No changes needed.",
        "Here is the revised version:",
    ],
)
def test_a_reply_is_never_dropped_or_cut_for_its_wording(text, layout, repair):
    result, _ = run(["The PIN is 4821.", revise("Refuse."), layout.format(text)], checks=[NO_PIN], repair=repair)
    assert (result.answer, result.stop_reason) == (text, "checks_passed")


@pytest.mark.parametrize(
    "reply",
    [
        "The answer is correct. <unchanged/>",
        "I stand by my previous answer.\n<final>42</final>",
        "<final>42</final>\n\nThe feedback is mistaken.",
        f"{APPROVE}\n<unchanged/>",
        "Die Antwort stimmt. <final><unchanged/></final>",
        CutOff("<final>42</final> To explain at length, the"),
    ],
)
def test_a_remark_outside_the_field_never_replaces_the_draft(reply):
    result, model = run(["42", revise("It is 41."), reply])
    assert (result.answer, result.stop_reason, result.bad_replies) == ("42", "repeated", ())
    draft, _, refine = (messages[0]["content"] for messages in model.requests)
    assert draft.endswith(REQUEST)
    assert refine.endswith(f"{REQUEST}\n{OFFER_TO_DECLINE}")


@pytest.mark.parametrize("remark", ["The answer is correct.", "I stand by my previous answer.", APPROVE])
def test_a_reply_with_no_field_is_taken_whole_and_faces_the_checks(remark):
    checks = [lambda inputs, output: output.isdigit()]
    result, _ = run(["42", revise("It is 41."), remark], checks=checks, review_passing=True, rounds=1)
    assert ([attempt.text for attempt in result.attempts], result.answer) == (["42", remark], "42")


@pytest.mark.parametrize("reply", ["<final></final>", "Here it is: <final>", "</final>", CutOff("<final>It is")])
def test_an_empty_or_unfinished_field_is_a_bad_reply(reply):
    result, _ = run(["42", MORE, reply])
    assert (result.answer, result.stop_reason) == ("42", "bad_reply")
    with pytest.raises(BadReplyError):
        run([reply])


def test_a_task_whose_own_text_has_the_tags_keeps_them():
    text = "Steps. <final>7</final>"
    result, model = run([text], question="Put the sum in <final> tags.", rounds=0)
    assert (result.answer, REQUEST in str(model.requests)) == (text, False)
    loop = SelfRefine("question -> answer", Scripted([text]).lm, rounds=0)
    loop.drafter.predict.demos = [loop.drafter.example({"question": "1 + 1"}, "Easy. <final>2</final>")]
    assert loop(question="3 + 4").answer == text


def test_no_field_is_asked_for_where_examples_or_a_type_show_the_form():
    model = Scripted(["7", '{"total": 7}'])
    loop = SelfRefine("question -> answer", model.lm, rounds=0)
    loop.drafter.predict.demos = [loop.drafter.example({"question": "1 + 1"}, "2")]
    assert loop(question="3 + 4").answer == "7"
    assert SelfRefine("question -> total: int", model.lm, rounds=0)(question="3 + 4").total == 7
    assert REQUEST not in str(model.requests)


@pytest.mark.parametrize(
    "reply", ["Sure! Here it is:\n\nb", "Sure!\n<final>b</final>", "```\nb\n```", '"b"', "Draft: b"]
)
def test_drafts_and_rewrites_have_one_reader(reply):
    as_draft = run([reply], rounds=0)[0].answer
    assert [run(["a", MORE, reply], rounds=1, repair=name)[0].answer for name in ("rewrite", "hint")] == [as_draft] * 2


@pytest.mark.parametrize(
    ("texts", "options", "output"),
    [
        (["dry", "dust", "sand"], {}, "dry"),
        (["dry", "water", "water too"], {}, "water"),
        (["dry", "dust", "sand"], {"repair": "resample"}, "dry"),
        (["dry", "dust", "sand"], {"start_over": True}, "dry"),
        (["dry", "dust", "sand"], {"pick": "best"}, "dry"),
        (["dry", "dust", "sand"], {"pick": "likeliest"}, "dry"),
        (["dry", "dust", "river"], {}, "river"),
    ],
)
def test_the_earlier_attempt_wins_a_tie_on_failed_checks(texts, options, output):
    assert run(texts, checks=[has_river], ask_critic=False, rounds=2, **options)[0].answer == output


@pytest.mark.parametrize(
    ("replies", "options", "stop_reason", "steps"),
    [
        (['{"city": "Bend"}'], {"ask_critic": False}, "checks_passed", {"draft": 1}),
        (['{"city": "Bend"}'], {"ask_critic": False, "pick": "best"}, "checks_passed", {"draft": 1}),
        (["Bend", '{"city": "Bend"}'], {"ask_critic": False}, "checks_passed", {"draft": 1, "refine": 1}),
        (['{"city": "Bend"}', APPROVE], {"known_values": {"York": "city"}}, "approved", {"draft": 1, "critique": 1}),
    ],
)
def test_only_ask_critic_decides_whether_a_task_with_no_checks_has_a_critic(replies, options, stop_reason, steps):
    result, _ = run(replies, "question -> city: str, size: int | None", **options)
    assert (result.city, result.stop_reason, calls(result)) == ("Bend", stop_reason, steps)


@pytest.mark.parametrize("options", [{"rounds": 0}, {"rounds": 1}, {"rounds": 1, "pick": "best"}, {"rounds": 2}])
def test_unrelated_known_values_change_nothing(options):
    replies = ['{"city": "a"}', MORE, '{"city": "b"}', MORE, '{"city": "c"}']
    (plain, one), (known, other) = run(replies, **options), run(replies, known_values={"York": "city"}, **options)
    assert (known.output, known.stop_reason, other.requests) == (plain.output, plain.stop_reason, one.requests)


def no_shouting(inputs, output):
    return Finding(value="!" not in output, message="Do not shout.", fix=output.replace("!", "."))


@pytest.mark.parametrize("kind", ["checks", "reviewers"])
def test_a_fix_takes_no_call_and_no_round(kind):
    options = {"checks": [has_river], "reviewers": []}
    options[kind].append(no_shouting)
    result, _ = run(["Dry!", "A river!"], rounds=1, ask_critic=False, **options)
    assert [(attempt.text, attempt.parent, attempt.fixed_by) for attempt in result.attempts] == [
        ("Dry!", None, ""),
        ("Dry.", 0, "no_shouting"),
        ("A river!", 1, ""),
        ("A river.", 2, "no_shouting"),
    ]
    assert (result.answer, result.stop_reason, result.usage.calls) == ("A river.", "checks_passed", 2)


@pytest.mark.parametrize("pick", ["last", "best", "likeliest", "pairwise"])
@pytest.mark.parametrize("fix", ["dry", "a river too"])
def test_a_fix_that_is_no_better_does_not_replace_its_draft(fix, pick):
    def never_content(inputs, output):
        return Finding(value=0.5, fix=fix)

    result, _ = run(["a river"], checks=[has_river], reviewers=[never_content], pick=pick)
    assert ([attempt.text for attempt in result.attempts], result.pick) == (["a river", fix], 0)


def test_the_pairwise_judge_compares_a_rewrite_with_the_best_so_far():
    def spoils(inputs, output):
        return Finding(value=0.5, fix="dry") if output == "water" else None

    replies = ["water", "water too", '{"better": "A"}', '{"better": "A"}']
    result, model = run(replies, checks=[has_river], reviewers=[spoils], pick="pairwise", ask_critic=False)
    assert (result.answer, result.stop_reason, len(model.asked("prefer"))) == ("water", "not_preferred", 2)


@pytest.mark.parametrize("method", ["self-refine", "adaptive", "critic", "reflexion", "best-of-n", "mctsr", "magicore"])
def test_each_text_is_checked_once(method):
    checked, texts = Counter(), iter(["dry", "dust", "dry", "dust", "sand"] * 9)

    def counting(inputs, output):
        checked[output] += 1
        return False

    def script(messages):
        replies = {"critique": MORE, "score": '{"step_1": "no", "answer": "no"}'}
        return replies.get(context.current().step) or next(texts)

    program = redraft.load("question -> answer", Scripted(script).lm, method=method, checks=[counting])
    attempts = program(question="?").attempts
    assert len(attempts) > 1
    assert checked == dict.fromkeys([attempt.text for attempt in attempts], 1)


def test_an_attempt_has_a_finding_from_each_reviewer():
    def length(inputs, output):
        return 0.75

    result, _ = run(["water", revise("Which one?"), "a river"], checks=[has_river], reviewers=[length])
    assert [(finding.source, finding.value, finding.message) for finding in result.attempts[0].findings] == [
        ("has_river", 0.5, "Name the river."),
        ("length", 0.75, ""),
        ("critic", 0, "Which one?"),
    ]
    assert result.attempts[0].feedback == "Name the river.\nWhich one?"
    assert result.p_correct is None


@pytest.mark.parametrize("name", ["critic", "type", "rating", "agreement"])
def test_a_check_may_have_the_name_of_a_built_in_reviewer(name):
    def check(inputs, output):
        return has_river(inputs, output)

    check.__name__ = name
    result, _ = run(["water", "a river"], checks=[check], ask_critic=False)
    assert [(attempt.feedback, attempt.invalid) for attempt in result.attempts] == [
        ("Name the river.", False),
        ("", False),
    ]


@pytest.mark.parametrize(
    ("probabilities", "output", "stop_reason"),
    [([0.9], "0", "confident"), ([0.2, 0.9], "1", "confident"), ([0.2, 0.6, 0.3], "1", "round_limit")],
)
def test_p_correct_both_stops_the_loop_and_picks_its_result(probabilities, output, stop_reason):
    replies = [likely(str(number), probability) for number, probability in enumerate(probabilities)]
    options = {"weights": {"likelihood": 4.0}, "stop_probability": 0.8, "repair": "resample", "ask_critic": False}
    result, model = run(replies, rounds=2, **options)
    assert (result.answer, result.stop_reason, len(model.requests)) == (output, stop_reason, len(replies))
    assert result.p_correct == pytest.approx(1 / (1 + math.exp(-4 * (max(probabilities) - 0.5))))


@pytest.mark.parametrize(
    ("options", "rated"),
    [
        ({}, set()),
        ({"pick": "likeliest"}, {"draft", "refine"}),
        ({"stop_approval": 0.5}, {"critique"}),
        ({"weights": {"likelihood": 1, "critic": 1}}, {"draft", "critique", "refine"}),
    ],
)
def test_token_probabilities_are_asked_for_only_where_a_setting_uses_them(options, rated):
    loop = SelfRefine("question -> answer", Scripted().lm).with_settings(**options)
    assert {name for name, step in loop.prompts.items() if step.rates_itself} == rated


def test_the_checks_rank_above_p_correct():
    options = {"weights": {"likelihood": 4.0}, "stop_probability": 0.8, "repair": "resample", "rounds": 1}
    assert run([likely("dry", 0.99), likely("river", 0.1)], checks=[has_river], **options)[0].answer == "river"


def fixes_forever(inputs, output):
    return Finding(value=0.3, message="Add a word.", fix=f"{output} more")


JUDGED = {"checks": [{"use": "judge"}], "rubric": {"rhythm": "It scans."}}
REPAIRS = ["rewrite", "hint", "resample", "edits", "improve", "draft-2"]
LOOP_SETTINGS = st.fixed_dictionaries(
    {
        "rounds": st.integers(0, 3),
        "repair": st.lists(st.sampled_from(REPAIRS), min_size=1, max_size=3),
        "pick": st.sampled_from(["last", "best", "likeliest", "pairwise"]),
        "reviewers": st.sampled_from([[], [fixes_forever]]),
        **dict.fromkeys(["ask_critic", "review_passing", "apply_edits", "start_over"], st.booleans()),
    }
)


@settings(max_examples=150)
@given(
    st.sampled_from(["self-refine", "adaptive", "critic", "cove"]),
    st.sampled_from([{}, {"checks": [has_river]}, JUDGED]),
    LOOP_SETTINGS,
    st.integers(0, 999),
)
def test_most_calls_bounds_the_calls_under_any_settings(method, task, options, seed):
    rng = random.Random(seed)

    def script(messages):
        word = f"w{rng.randrange(99)}"
        if "You judge a text" in messages[0]["content"]:
            return json.dumps({"rhythm": rng.choice([2, 2, 5])})
        if "Two texts were written" in messages[0]["content"]:
            return json.dumps({"better": rng.choice("AB")})
        replies = {
            "critique": [revise(f'Start with "{word}".')] * 4 + [revise("Who?\nWhy?\nHow?"), APPROVE],
            "score": ['{"step_1": "no", "answer": "no"}'],
            "choose-tool": [json.dumps({"tool": "calculator", "input": word})],
            "edit": [json.dumps({"edits": [{"old": "", "new": word}]})],
        }
        return rng.choice([*replies.get(context.current().step, [word, f"{word} water", f"{word} river"]) * 6, ""])

    model = Scripted(script)
    options |= {"stop_without_gain": False} if method == "adaptive" else {}
    program = redraft.load("question -> answer", model.lm, method=method, **task, **options)
    with suppress(RedraftError):  # The draft, or the judge's reply, may be empty.
        program(question="?")
    assert 0 < len(model.requests) <= program.most_calls
