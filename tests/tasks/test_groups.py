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


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Is it open", "Is it open?"),
        ("Is it open ?!", "is it open..."),
        ("caf\u00e9", "cafe\u0301"),
        ("\uff21\uff22\uff23\uff1f", "abc"),
        ("\u55b6\u696d\u4e2d\u3002", "\u55b6\u696d\u4e2d"),
        ("\u00bfAbre hoy?", "Abre hoy"),
        ("It\u2019s\u00a0open", "It's op\u200ben"),
    ],
)
def test_the_same_text_in_another_form_is_the_same_input(one, other):
    rows = [{"q": one}, {"q": other}, *ROWS[:7]]
    for seed in range(10):
        assert all((rows[0] in part) == (rows[1] in part) for part in split(rows, ["q"], seed))


def test_signs_and_symbols_make_another_input():
    texts = ["2+3", "2-3", "C", "C#", "C++", "5", "-5", "5%", "1.5", "15", "?", "!"]
    assert len(set(units_of([{"q": text} for text in texts], ["q"]))) == len(texts)


def test_rows_stay_in_the_splits_that_stored_variants_were_tuned_on():
    test = split([{"q": f"Question {n}?"} for n in range(12)], ["q"], 0).test
    assert [row["q"] for row in test] == [f"Question {n}?" for n in (1, 5, 7, 9)]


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
