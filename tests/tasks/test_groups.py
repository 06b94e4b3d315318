"""Related rows stay in one split."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from redraft import InputError, Task
from redraft.tasks.splits import split, units_of

ROWS = [{"q": f"Question {n}", "group": f"thread {n // 4}"} for n in range(60)]


def task(data, **options):
    return Task("threads", "Answer.", ["q"], data=data, **options)


@given(st.lists(st.tuples(st.integers(0, 40), st.none() | st.integers(0, 20)), min_size=1), st.randoms())
def test_no_input_or_group_is_in_two_splits_whatever_the_order(pairs, random):
    rows = [{"q": q, "g": g} for q, g in [*pairs, (-1, None), (-2, None)]]
    splits = split(rows, ["q"], 0, "g")
    for column in "qg":
        values = [{row[column] for row in part} - {None} for part in splits]
        assert sum(map(len, values)) == len(set.union(*values))
    shuffled = split(random.sample(rows, len(rows)), ["q"], 0, "g")
    assert {row["q"] for row in shuffled.test} == {row["q"] for row in splits.test}


def test_an_input_in_two_groups_joins_them_and_a_blank_joins_nothing():
    pairs = [("a", 1), ("b", 1), ("B ", 2), ("c", 2), ("d", ""), ("e", ""), ("f", float("nan")), ("g", float("nan"))]
    assert len(set(units_of([{"q": q, "g": g} for q, g in pairs], ["q"], "g"))) == 5


def test_a_column_moves_no_row_until_the_task_names_it():
    def questions(splits):
        return [[row["q"] for row in part] for part in splits]

    assert questions(task(ROWS).splits) == questions(task([{"q": row["q"]} for row in ROWS]).splits)
    assert [len({row["group"] for row in part}) for part in task(ROWS, group="group").splits] == [5, 5, 5]


@pytest.mark.parametrize(
    ("data", "group", "message"),
    [
        (ROWS, "grup", "Did you mean 'group'"),
        (ROWS[:8], "group", "too few groups"),
        ({"train": ROWS[:6], "dev": ROWS[6:20], "test": ROWS[20:]}, "group", "'thread 1', which is also in train"),
    ],
)
def test_groups_that_cannot_be_kept_apart_are_refused(data, group, message):
    with pytest.raises(InputError, match=message):
        task(data, group=group).splits  # noqa: B018 (reading them is the check)
