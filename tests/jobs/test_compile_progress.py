"""The total that a compile reports, which the time left is worked out from."""

import pytest
from support.engine import Scripted
from support.writer import writer

import redraft


@pytest.mark.parametrize("limits", [{"budget": redraft.Budget(max_calls=130)}, {"search_calls": 100, "limit": 20}])
def test_the_calls_left_are_within_30_percent_from_a_fifth_of_the_way_in(limits):
    seen = []
    options = {"rounds": 1, "demos": 2, "track": False, **limits}
    redraft.compile("constrained", Scripted(writer).lm, on_progress=seen.append, **options)
    end = seen[-1].done
    ratios = [(state.total - state.done) / (end - state.done) for state in seen if 0.2 * end <= state.done <= 0.7 * end]
    assert 0.7 <= min(ratios) <= max(ratios) <= 1.3


def test_calls_from_the_journal_are_told_apart(serve):
    model, first, again = redraft.connect("scripted", api_base=serve().url), [], []
    for seen in (first, again):
        redraft.compile("constrained", model, rounds=1, search_calls=40, limit=2, track=False, on_progress=seen.append)
    assert (first[-1].replayed, again[-1].replayed) == (0, first[-1].done)
