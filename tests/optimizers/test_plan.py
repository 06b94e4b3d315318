from hypothesis import given
from hypothesis import strategies as st

from redraft.optimizers.plan import FEWEST_CALLS, FEWEST_ROWS, STAGES, make_plan

CALLS, ROWS = st.integers(FEWEST_CALLS, 10**5), st.integers(FEWEST_ROWS, 10**4)
SOME_STAGES = st.sets(st.sampled_from(list(STAGES)[1:]), min_size=1)


@given(CALLS, SOME_STAGES, ROWS, ROWS)
def test_a_plan_gives_out_exactly_the_budget_to_the_stages_that_run(calls, stages, train, dev):
    plan = make_plan(calls, stages, train, dev)
    assert (sum(plan.calls.values()), set(plan.calls)) == (calls, {"drafts", *stages})
    assert min(plan.calls.values()) > 0
    assert FEWEST_ROWS <= plan.dev_rows == plan.calls["drafts"] <= dev
    assert (plan.reserved_after("drafts"), plan.reserved_after("start")) == (calls - plan.dev_rows, 0)


@given(CALLS, CALLS, SOME_STAGES, ROWS)
def test_a_larger_budget_never_compares_on_fewer_rows(calls, more, stages, dev):
    assert make_plan(calls + more, stages, 50, dev).dev_rows >= make_plan(calls, stages, 50, dev).dev_rows
