"""What is concluded from scores."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from redraft.evaluation import verdicts
from redraft.evaluation.heldout import HeldOut
from redraft.evaluation.report import Report, RowResult, on_the_same_rows
from redraft.evaluation.stats import expected_sensitivity, paired

SCORE = st.sampled_from([0, 0.125, 0.5, 0.9, 1])
PAIRS = st.lists(st.tuples(SCORE, SCORE), min_size=1, max_size=30)


def report(scores, name="", *, copies=1, groups=None):
    """A score of `None` is a row that met an outage."""
    outage = {"status": "error", "error": "HTTP 503", "error_kind": "outage"}
    rows = [
        RowResult(
            key=f"{n}-{copy}",
            inputs={"q": f"Question {n}" + " " * copy},
            group=groups and groups[n],
            score=score,
            **(outage if score is None else {}),
        )
        for n, score in enumerate(scores)
        for copy in range(copies)
    ]
    return Report(name=name, rows=rows)


def right(count, of=100):
    return [1] * count + [0] * (of - count)


def held_out(draft, untuned, tuned, rounds=1):
    arms = {"draft": draft, "untuned": untuned, "tuned": tuned}
    return HeldOut(**{name: report(scores, name) for name, scores in arms.items()}, rounds=rounds, test_rows=len(draft))


def test_seven_fixed_and_one_broken_is_not_clear_and_says_what_would_be():
    difference = paired([*right(7, 99), 0], [*right(0, 99), 1])
    assert (difference.p_value, difference.clear) == (pytest.approx(18 / 256), False)
    assert verdicts.not_clear(difference) == (
        "which may be noise. 100 rows can detect a difference of about 14.0 points (four times in five); "
        "one of 6.0 points would take about 214 more."
    )


@pytest.mark.parametrize("noise", [1e-16, 6e-8, 1e-4])
def test_rounding_noise_is_no_gain(noise):
    before = [0.3] * 6 + [0.5] * 94
    assert not paired([0.3 + noise] * 6 + before[6:], before).clear


def test_a_full_score_but_for_rounding_is_not_fixed():
    assert paired([1], [1 - 1e-12]).fixed == 0


def test_rows_that_did_not_change_do_not_prove_that_none_can():
    low, high = paired(right(10, 20), right(10, 20)).interval
    assert low < -0.1 < 0.1 < high


@given(PAIRS)
def test_a_difference_holds_its_mean_and_turns_with_its_sides(pairs):
    after, before = zip(*pairs, strict=True)
    one, other = paired(after, before), paired(before, after)
    assert one.interval[0] <= one.mean <= one.interval[1]
    assert one.interval == pytest.approx((-other.interval[1], -other.interval[0]))
    assert paired(after[::-1], before[::-1]).p_value == one.p_value


@given(PAIRS)
def test_copies_of_an_input_add_no_evidence(pairs):
    after, before = zip(*pairs, strict=True)
    once, often = (report(after, copies=n).against(report(before, copies=n)) for n in (1, 4))
    assert (often.n, often.units, often.clear) == (4 * once.n, once.n, once.clear)
    assert often.interval == pytest.approx(once.interval)
    assert report(after, copies=4).interval == pytest.approx(report(after).interval)


def test_a_group_is_one_unit_whichever_side_names_it():
    groups = [f"customer {n // 5}" for n in range(40)]
    assert report(right(10, 40)).against(report(right(0, 40))).clear
    for after, before in ((groups, None), (None, groups)):
        difference = report(right(10, 40), groups=after).against(report(right(0, 40), groups=before))
        assert (difference.units, difference.clear) == (8, False)


def test_lost_rows_leave_both_sides():
    draft, tuned = report([None] * 9 + right(80, 91)), report([1] * 9 + right(80, 91))
    difference = tuned.against(draft)
    assert (difference.n, difference.mean, draft.score, draft.errors, draft.skipped) == (91, 0, 80 / 91, 9, 0)
    assert {aligned.score for aligned in on_the_same_rows([draft, tuned])} == {80 / 91}


def test_many_lost_rows_give_no_score():
    failed = report([None] * 11 + right(80, 89))
    assert failed.summary()["score"] is None
    assert "failed on 11 of 100 rows (HTTP 503)" in verdicts.no_verdict(failed)


@pytest.mark.parametrize(
    ("draft", "untuned", "tuned", "rounds", "opening"),
    [
        (40, 40, 70, 1, "Refining pays: +30.0"),
        (40, 90, 70, 1, "Tuning did not pay: the untuned loop is clearly better than the tuned one, by +20.0"),
        (40, 90, 20, 1, "Tuning did not pay"),
        (40, 20, 20, 1, "Refining hurts"),
        (40, 40, 43, 1, "The gain is not clear: +3.0"),
        (40, 70, 40, 0, "The variant only drafts, as dev showed no gain from refining. The test rows do show one"),
    ],
)
def test_the_sentence_agrees_with_the_table(draft, untuned, tuned, rounds, opening):
    assert held_out(right(draft), right(untuned), right(tuned), rounds).verdict.startswith(opening)


@pytest.mark.parametrize(("tuned", "said"), [(70, "a clear gain"), (43, "is not clear"), (10, "a clear loss")])
def test_a_variant_that_only_drafts_says_what_its_drafter_did(tuned, said):
    assert said in held_out(right(40), right(40), right(tuned), rounds=0).verdict


@pytest.mark.parametrize("untuned", [40, 70])
def test_a_loop_that_was_never_tried_is_not_said_to_have_lost(untuned):
    verdict = held_out(right(40), right(untuned), right(40), rounds=0).but(loop_untried="No room").verdict
    assert verdict.startswith("No room, so the variant only drafts.")


@pytest.mark.parametrize("rows", [40, 400])
def test_a_large_gain_is_clear_among_a_thousand_comparisons(rows):
    assert paired([0.5 + n % 7 / 20 for n in range(rows)], [0.3] * rows, comparisons=1225).clear


def test_more_rows_detect_less_and_repeated_rows_do_not():
    few, many, repeated = (expected_sensitivity(units) for units in (range(50), range(200), [*range(50)] * 4))
    assert many.detectable < few.detectable == pytest.approx(repeated.detectable)
    assert repeated.rows_needed == pytest.approx(4 * few.rows_needed, abs=4)
    assert expected_sensitivity(range(few.rows_needed)).detectable == pytest.approx(few.target, rel=0.01)
    assert verdicts.detectable(expected_sensitivity(range(5))).startswith("With 5 rows, no difference can be detected")


def proven(new, current, margin):
    return verdicts.gate(verdicts.gate_difference(report(new), report(current)), margin, proof=True).passed


GRADED = [0.4 + n % 6 / 10 for n in range(30)]


@pytest.mark.parametrize("changes", [[0] * 30, [-0.018] * 30, [-0.018] * 29 + [0.1], [0.6] + [0] * 29, [0.01] * 30])
def test_proof_passes_graded_scores_that_are_equal_or_within_the_margin(changes):
    assert proven([score + change for score, change in zip(GRADED, changes, strict=True)], GRADED, 0.05)


def test_proof_refuses_what_the_rows_leave_open():
    assert not proven([score - 0.045 for score in GRADED], GRADED, 0.05)
    assert not proven(right(15, 20), right(15, 20), 0.05)
    assert not proven([1] * 20, [1] * 20, 0.05)
    assert proven(right(60), right(60), 0.05)


@given(st.lists(st.tuples(SCORE, SCORE, SCORE), min_size=1, max_size=30), st.sampled_from([0, 0.05, 0.2, 0.5]))
def test_a_better_or_equal_variant_is_never_treated_worse(rows, margin):
    current, worse, better = zip(*((score, *sorted(others)) for score, *others in rows), strict=True)
    low, high = (verdicts.gate_difference(report(new), report(current)).interval[0] for new in (worse, better))
    assert low <= high
    assert proven(worse, current, margin) <= proven(better, current, margin)


def test_the_gate_says_what_it_cannot_rule_out_and_proof_closes_it():
    level = paired(right(15, 20), right(15, 20))
    assert verdicts.gate(level, 0, proof=False) == (
        True,
        "These rows can't rule out that it is 13.7 points worse. To refuse in such a case, pass --require-proof.",
    )
    assert not verdicts.gate(level, 0, proof=True).passed
    assert verdicts.gate(level, 0.15, proof=True) == (True, "")
    assert verdicts.gate(paired(right(60), right(40)), 0, proof=True) == (True, "")
    assert verdicts.gate(paired(right(39), right(40)), 0, proof=False) == (False, "")
