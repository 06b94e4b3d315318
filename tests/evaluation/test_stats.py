import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from redraft.evaluation.stats import mean_interval, paired

SCORES = st.lists(st.sampled_from([0, 0.125, 0.5, 0.75, 1]), min_size=1, max_size=40)


@given(SCORES)
def test_an_interval_holds_its_mean_and_is_never_a_point(scores):
    low, high = mean_interval(scores)
    assert 0 <= low <= sum(scores) / len(scores) <= high <= 1
    assert low < high


@given(SCORES)
def test_a_variant_does_not_differ_from_itself(scores):
    assert not paired(scores, scores).clear


def test_intervals_agree_with_scipy():
    after, before = [1, 1, 1, 1, 0, 0, 1, 0, 1, 1], [0, 0, 0, 1, 1, 0, 1, 0, 0, 1]
    padded = stats.ttest_rel([*after, 1, 0], [*before, 0, 1])
    assert paired(after, before).interval == pytest.approx(tuple(padded.confidence_interval()))
    wilson = stats.binomtest(7, 10).proportion_ci(method="wilson")
    assert mean_interval([1] * 7 + [0] * 3) == pytest.approx(tuple(wilson))


@pytest.mark.parametrize("rows", [8, 300])
def test_the_p_value_is_that_of_scipys_permutation_test(rows):
    rng = random.Random(0)
    gaps = [rng.uniform(-0.4, 0.45) for _ in range(rows)]
    expected = stats.permutation_test([gaps], np.mean, permutation_type="samples", n_resamples=4000, random_state=0)
    assert paired(gaps, [0] * rows).p_value == pytest.approx(expected.pvalue, rel=0.1, abs=0.01)


def test_small_evidence_is_not_clear():
    assert not paired([1] * 7 + [0] * 3, [1] * 6 + [0] * 4).clear
    assert not paired([1, 1, 1], [0, 0, 0]).clear
    assert paired([1] * 8, [0] * 8).clear


def test_noise_is_called_clear_about_one_time_in_twenty_and_less_among_many():
    rng = random.Random(0)
    draws = [[[rng.randint(4, 8) / 8 for _ in range(30)] for _ in range(2)] for _ in range(600)]
    assert 10 <= sum(paired(*draw).clear for draw in draws) <= 45
    assert sum(paired(*draw, comparisons=10).clear for draw in draws) <= 9


def test_fixed_and_broken_cross_the_full_score():
    difference = paired([1, 0.5, 0.75, 1], [0.5, 1, 0.5, 1])
    assert (difference.better, difference.worse, difference.fixed, difference.broken) == (2, 1, 1, 1)
