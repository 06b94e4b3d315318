from hypothesis import given
from hypothesis import strategies as st

from redraft.optimizers.plan import challengers_for, plan_search, race_calls, rungs


@given(st.integers(40, 10**5), st.integers(2, 10**4), st.integers(2, 10**4))
def test_a_plan_leaves_room_to_draft_and_race_one_challenger(calls, train, dev):
    plan = plan_search(calls, train, dev)
    assert plan.train_rows <= train
    assert plan.dev_rows <= dev
    assert plan.train_rows + plan.dev_rows + race_calls(1, plan.dev_rows, 2) <= calls


@given(st.integers(2, 500), st.integers(0, 5000))
def test_rungs_double_up_to_all_rows_and_the_field_fits_the_calls(rows, calls):
    sizes = rungs(rows)
    assert (sizes[-1], sizes[0] < 12) == (rows, True)
    count = challengers_for(calls, rows, 2)
    assert count == 1 or race_calls(count, rows, 2) <= calls
