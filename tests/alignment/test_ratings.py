"""Reading ratings, and the arithmetic of agreement."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.raters import BAD, GOOD, message, thumbs

from redraft import InputError, Task
from redraft.alignment.agreement import agreements, calibrate, concordance, constant_guess
from redraft.alignment.ratings import read_ratings
from redraft.metrics.aligned import Rating

TASK = Task("support", "Answer.", ["message"]).definition


def rated(marks):
    return [message(n) | {"output": f"text {n % len(marks)}", "rating": marks[n % len(marks)]} for n in range(60)]


def every(ratings):
    return [rating for verdict in (*ratings.train, *ratings.dev, *ratings.test) for rating in verdict]


@pytest.mark.parametrize(
    ("marks", "kind", "values"),
    [
        ([False, True], "thumbs", [0, 1]),
        (["Thumbs down", "\N{THUMBS UP SIGN}", 0, "YES"], "thumbs", [0, 1, 0, 1]),
        ([-1, 1], "thumbs", [0, 1]),
        ([1, "2", "4/5", 5.0], "marks", [0, 0.25, 0.75, 1]),
    ],
)
def test_thumbs_and_marks_in_any_spelling(marks, kind, values):
    ratings = read_ratings(TASK, rated(marks))
    assert ratings.kind == kind
    assert {r.output: r.value for r in every(ratings)} == {f"text {n}": value for n, value in enumerate(values)}


def test_pairs_from_a_file_with_other_column_names():
    Path("pairs.csv").write_text("q,chosen,rejected,why\n" + "".join(f"q{n},{GOOD},{BAD},Curt.\n" for n in range(6)))
    columns = {"message": "q", "better": "chosen", "worse": "rejected", "comment": "why"}
    ratings = read_ratings(TASK, "pairs.csv", columns)
    assert ratings.kind == "pairs"
    assert [(r.output, r.value, r.comment) for r in ratings.test[0]] == [(GOOD, 1, ""), (BAD, 0, "Curt.")]


def test_the_apostrophe_that_guards_a_spreadsheet_is_no_part_of_a_rating():
    rows = [f"'=order {n},'- Ships {n},{n % 2},'Tis short" for n in range(30)]
    Path("ratings.csv").write_text("\n".join(["message,output,rating,comment", *rows]))
    found = every(read_ratings(TASK, "ratings.csv"))
    assert {(one.inputs["message"][0], one.output[0], one.comment) for one in found} == {("=", "-", "'Tis short")}


def test_no_input_is_in_two_splits_and_unrated_rows_are_left_out(caplog):
    ratings = read_ratings(TASK, [*thumbs(30), *thumbs(30), message(99) | {"output": BAD, "rating": None}])
    assert [len({verdict[0].inputs["message"] for verdict in part}) for part in ratings[1:]] == [10, 10, 10]
    assert len(every(ratings)) == 60
    assert "1 row with no rating" in caplog.text


@pytest.mark.parametrize("name", ["comment", "variant"])
def test_an_input_is_never_read_from_the_raters_column_of_its_name(name):
    rows = [row | {f"input_{name}": row["message"], name: "the rater's"} for row in thumbs()]
    ratings = read_ratings(Task("t", "Answer.", [name]).definition, rows)
    assert all(rating.inputs[name].startswith("Where is") for rating in every(ratings))


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        (rated(["up", "meh"]), "'meh' of the output 'text 1' is neither"),
        (rated([1, "inf"]), "'inf'"),
        (rated(["up", 3]), "mix thumbs with marks"),
        (rated(["up"]), "nothing there tells a good output from a bad one"),
        (thumbs(2), "about 90"),
        ([message(1) | {"output": BAD, "stars": 2}], "--map rating=COLUMN"),
        ([message(1) | {"better": GOOD}], "no column 'worse'"),
        ({"train": thumbs(), "dev": thumbs(), "test": thumbs()}, "is also in train"),
        ({"train": thumbs()}, "train, dev, test"),
    ],
)
def test_unusable_ratings_are_refused_with_the_cause(rows, said):
    with pytest.raises(InputError, match=said):
        read_ratings(TASK, rows)


def single(*values):
    return [(Rating(inputs=message(n), output="x", value=value),) for n, value in enumerate(values)]


def test_agreement_of_each_kind():
    pairs = [(one[0], one[0].but(value=0)) for one in single(1, 1, 1, 1)]
    assert agreements("pairs", pairs, [[0.6, 0.2], [0.2, 0.6], [0.3, 0.3], [None, 0.3]], 0) == [1, 0, 0.5, 0.5]
    assert agreements("thumbs", single(1, 0, 0, 0), [[0.7], [0.7], [0.5], [None]], 0) == [1, 0, 0.5, 1]
    assert agreements("marks", single(1, 0.25), [[0.75], [None]], 0.5) == [0.75, 0.75]
    assert agreements("thumbs", single(1) * 2, [[0.9], [0.1]], 0) == [0.5], "one input counts once"
    assert concordance("marks", single(0, 0.5, 1), [[1], [3], [2]]) == pytest.approx(2 / 3)
    assert constant_guess(single(1, 1, 0)) == 1


@settings(max_examples=20)
@given(st.lists(st.tuples(st.sampled_from([0, 0.5, 1]), st.none() | st.floats(-21, 21)), min_size=1, max_size=12))
def test_calibration_keeps_the_order_and_the_range(known):
    scale = calibrate(single(*(value for value, _ in known)), [[reading] for _, reading in known])
    scores = [scale(reading) for reading in (-1e6, -21, -1, 0, 1, 21, 1e6)]
    assert scores == sorted(scores)
    assert 0 <= scores[0] <= scores[-1] <= 1


def test_calibration_moves_a_lenient_judges_threshold():
    scale = calibrate(single(*[0, 1] * 10), [[6], [9]] * 10)
    assert (scale(6) < 0.1, scale(9)) == (True, 1)
