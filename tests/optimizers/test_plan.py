from hypothesis import given
from hypothesis import strategies as st

from redraft.optimizers.plan import challengers_for, dev_rows_for, halving_calls, rungs


@given(st.integers(40, 10**5), st.integers(2, 10**4), st.integers(2, 10**4))
def test_a_plan_leaves_room_to_draft_and_race_one_challenger(calls, train, dev):
    rows = dev_rows_for(calls, train, dev)
    assert 2 <= rows <= dev
    assert 2 * rows + halving_calls(1, rows, 2) <= calls


@given(st.integers(2, 500), st.integers(0, 5000))
def test_rungs_double_up_to_all_rows_and_the_field_fits_the_calls(rows, calls):
    sizes = rungs(rows)
    assert (sizes[-1], sizes[0] < 12) == (rows, True)
    count = challengers_for(calls, rows, 2)
    assert count == 1 or halving_calls(count, rows, 2) <= calls
