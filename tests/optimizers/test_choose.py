"""`choose` as a pure function of a table of results."""

from typing import NamedTuple

from hypothesis import given
from hypothesis import strategies as st

from redraft.optimizers.choose import NO_EVIDENCE, SOME_EVIDENCE, STRONG_EVIDENCE, Outcome, choose, mean_gain


class Entry(NamedTuple):
    name: str
    evidence: float = SOME_EVIDENCE


DEFAULT, OTHER = Entry("default"), Entry("other")
SCORE = st.sampled_from([0, 0.25, 0.5, 1])
PAIRS = st.lists(st.tuples(SCORE, SCORE), min_size=2, max_size=40)
EVIDENCE = st.sampled_from([NO_EVIDENCE, SOME_EVIDENCE, STRONG_EVIDENCE])
TOKENS = st.integers(100, 10_000)


def results(scores, tokens=100):
    return {row: Outcome(score, 1, tokens) for row, score in enumerate(scores)}


def wins(pairs, evidence=SOME_EVIDENCE, tokens=100):
    other = Entry("other", evidence)
    table = {DEFAULT: results(base for base, _ in pairs), other: results((own for _, own in pairs), tokens)}
    return choose(table, DEFAULT) is other


@given(PAIRS, EVIDENCE, TOKENS)
def test_a_candidate_that_is_no_cheaper_wins_only_with_a_gain(pairs, evidence, tokens):
    assert not wins(pairs, evidence, tokens) or sum(own - base for base, own in pairs) > 0


@given(PAIRS, TOKENS)
def test_needing_more_evidence_or_more_tokens_never_helps(pairs, tokens):
    assert wins(pairs, STRONG_EVIDENCE) <= wins(pairs, SOME_EVIDENCE) <= wins(pairs, NO_EVIDENCE)
    assert wins(pairs, tokens=tokens) <= wins(pairs)


@given(PAIRS, EVIDENCE, st.randoms())
def test_the_order_of_the_rows_has_no_effect(pairs, evidence, rng):
    assert wins(pairs, evidence) == wins(rng.sample(pairs, len(pairs)), evidence)


@given(PAIRS)
def test_only_rows_that_both_ran_on_count(pairs):
    base, own = results(base for base, _ in pairs), results(own for _, own in pairs)
    more = own | {100 + row: Outcome(max(map(max, pairs)), 1, 100) for row in range(20)}
    assert mean_gain(more, base) == mean_gain(own, base)
    assert choose({DEFAULT: base, OTHER: more}, DEFAULT) == choose({DEFAULT: base, OTHER: own}, DEFAULT)


def test_one_lucky_row_does_not_displace_the_default_and_a_steady_gain_does():
    assert not wins([(0, 1), *[(1, 1)] * 39])
    assert wins([*[(0, 1)] * 10, *[(1, 1)] * 30], STRONG_EVIDENCE, tokens=400)


def test_the_default_stands_when_nothing_can_be_compared():
    assert choose({OTHER: results([1] * 9), DEFAULT: {}}, DEFAULT) is DEFAULT
    assert choose({OTHER: {}, DEFAULT: results([0] * 9)}, DEFAULT) is DEFAULT
