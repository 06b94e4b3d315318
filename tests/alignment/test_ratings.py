"""Reading ratings, and the arithmetic of agreement."""

import json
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
        (["2/10", "6/10", "5/5"], "marks", [0, 0.5, 1]),
        (["20%", "3 out of 5", "80 %", "10 of 10"], "marks", [0, 0.5, 0.75, 1]),
        (["0,5", "4,5", "2.5", "1.5 stars"], "marks", [0, 1, 0.5, 0.25]),
        (["Y", "n", "\N{THUMBS UP SIGN}\U0001f3fd", "\u274c"], "thumbs", [1, 0, 1, 0]),
        (["\N{MINUS SIGN}1", 0, "+1"], "marks", [0, 0.5, 1]),
        ([1e-20, "5E-01", 1.0], "marks", [0, 0.5, 1]),
    ],
)
def test_thumbs_and_marks_in_any_spelling(marks, kind, values):
    ratings = read_ratings(TASK, rated(marks))
    assert ratings.kind == kind
    assert {r.output: r.value for r in every(ratings)} == pytest.approx(
        {f"text {n}": value for n, value in enumerate(values)}
    )


@pytest.mark.parametrize(
    ("usual", "typos"),
    [([1, 2, 3, 4, 5], [55]), ([1, 3, 5], [44, 55]), ([0, 1], [11]), ([0.2, 0.5, 0.9], [8]), ([1, 3, 5], [-1])],
)
def test_a_typo_is_named_by_its_line_and_rescales_nothing(usual, typos):
    marks = [*typos, *usual * 30]
    Path("r.csv").write_text("message,output,rating\n" + "".join(f"q{n},text,{m}\n" for n, m in enumerate(marks)))
    with pytest.raises(InputError, match=f"r.csv:2: the rating '{typos[0]}' is far from the others"):
        read_ratings(TASK, "r.csv")


@pytest.mark.parametrize(("usual", "rare"), [([4, 5], 1), ([7, 8, 9], 0), ([3, 4, 5], 10), ([1, 2], "9/10")])
def test_a_rare_mark_on_the_same_scale_is_no_typo(usual, rare):
    assert len(every(read_ratings(TASK, [*rated(usual), message(99) | {"output": BAD, "rating": rare}]))) == 61


@pytest.mark.parametrize("column", ["comments", "Comment", "Notes"])
def test_comments_are_read_under_their_usual_names_from_any_row(column):
    rows = [row | ({column: "Curt."} if n else {}) for n, row in enumerate(rated([0, 1]))]
    assert [rating.comment for rating in every(read_ratings(TASK, rows))].count("Curt.") == 59


def test_a_tasks_label_and_inputs_are_not_taken_for_ratings_or_comments():
    task = TASK.but(inputs=("message", "notes"), label="label")
    rows = [row | {"notes": "An input.", "label": 1} for row in rated([0, 1])]
    assert {rating.comment for rating in every(read_ratings(task, rows))} == {""}
    with pytest.raises(InputError, match="no row has a rating"):
        read_ratings(task, [{name: row[name] for name in row if name != "rating"} for row in rows])


def openai(*texts, first=0):
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts, first)]


def sharegpt(*texts, first=0):
    return [{"from": ("human", "gpt")[n % 2], "value": text} for n, text in enumerate(texts, first)]


# Each makes the records that rate GOOD above BAD, given the turns that came before.
LAYOUTS = {
    "LLaMA-Factory's pairs": lambda *said: [
        {"conversations": sharegpt(*said), "chosen": sharegpt(GOOD, first=1)[0], "rejected": sharegpt(BAD, first=1)[0]}
    ],
    "LLaMA-Factory's thumbs": lambda *said: [{"messages": openai(*said, t), "label": t == GOOD} for t in (GOOD, BAD)],
    "rated ShareGPT": lambda *said: [{"conversations": sharegpt(*said, t), "rating": t == GOOD} for t in (GOOD, BAD)],
    "two whole conversations": lambda *said: [{"chosen": openai(*said, GOOD), "rejected": openai(*said, BAD)}],
    "a prompt and two replies": lambda *said: [
        {"prompt": openai(*said), "chosen": openai(GOOD, first=1), "rejected": openai(BAD, first=1)}
    ],
    "a prompt and a completion": lambda *said: [
        {"prompt": openai(*said), "completion": openai(t, first=1), "label": t == GOOD} for t in (GOOD, BAD)
    ],
}


@pytest.mark.parametrize("name", ["message", "prompt"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_rated_conversations_are_read_as_published_and_the_judge_sees_only_text(layout, name):
    chats = [(f"Order {n}?",) for n in range(5)] + [("Hi.", "Hello.", "Order 5?")]
    Path("r.json").write_text(json.dumps([record for said in chats for record in LAYOUTS[layout](*said)]))
    found = every(read_ratings(Task("t", "Answer.", [name]).definition, "r.json"))
    assert {(rating.output, rating.value) for rating in found} == {(GOOD, 1), (BAD, 0)}
    prompts = {f"Order {n}?" for n in range(5)} | {"User: Hi.\nAssistant: Hello.\nUser: Order 5?"}
    assert {rating.inputs[name] for rating in found} == prompts


@pytest.mark.parametrize("layout", ["LLaMA-Factory's pairs", "LLaMA-Factory's thumbs"])
def test_the_task_that_init_writes_for_a_file_of_ratings_reads_those_ratings(cli, layout):
    records = [record for n in range(9) for record in LAYOUTS[layout](f"Order {n}?")]
    turns = records[0].get("messages") or records[0]["conversations"]
    turns.insert(0, {"role": "system", "content": "Be kind."})
    Path("r.json").write_text(json.dumps(records))
    assert cli("init", "chat", "--from", "r.json").status == 0
    found = every(read_ratings(Task.load("chat/task.toml").definition, "r.json"))
    assert (len(found), {(rating.output, rating.value) for rating in found}) == (18, {(GOOD, 1), (BAD, 0)})
    assert "Be kind. Order 0?" in {rating.inputs["prompt"] for rating in found}


def test_messages_are_unwrapped_in_columns_that_are_mapped():
    rows = [message(n) | {"a": sharegpt(GOOD, first=1)[0], "b": openai(BAD, first=1)} for n in range(6)]
    assert [one.output for one in read_ratings(TASK, rows, {"better": "a", "worse": "b"}).dev[0]] == [GOOD, BAD]


def test_alpaca_ratings_keep_their_optional_input():
    task = TASK.but(inputs=("instruction", "input"), defaults={"input": ""})
    rows = [
        {"instruction": f"Do {n}.", "input": "x" * (n % 3), "output": GOOD, "kto_tag": n % 2 > 0} for n in range(60)
    ]
    assert {rating.inputs["input"] for rating in every(read_ratings(task, rows))} == {"", "x", "xx"}


def test_every_rating_is_read():
    assert len(every(read_ratings(TASK, thumbs(3000)))) == 3000


@pytest.mark.parametrize(("good", "bad"), [(2, 11), (11, 2), (1, 1), (3, 10)])
@pytest.mark.parametrize("readings", [(0.0, 1.0), (-20.7, 20.7), (0.5, 0.75)])
def test_a_judge_that_agrees_with_every_thumb_gives_full_marks(good, bad, readings):
    values = [1] * good + [0] * bad
    scale = calibrate(single(*values), [[readings[value]] for value in values])
    assert (scale(readings[0]) < 0.5, scale(readings[1])) == (True, 1)


def test_full_marks_begin_above_the_last_flawed_text():
    scale = calibrate(single(0, 1, 0, 0, 1, 1), [[1], [2], [3], [4], [5], [6]])
    assert [scale(reading) == 1 for reading in (2, 4, 5, 6)] == [False, False, True, True]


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
        (rated(["up", "meh"]), "row 2: the rating 'meh' is neither"),
        (rated([1, "1,000"]), "row 2: the rating '1,000'"),
        (rated(["4/5", "55/5"]), "row 2: the rating '55/5' is above the top"),
        (rated(["4/5", "6/10", 3]), "row 3: the rating '3' does not say what it is out of"),
        (rated(["80%", 0.4]), "row 2: the rating '0.4' does not say"),
        ([*thumbs(), message(70) | {"better": GOOD, "worse": BAD}], "row 61: the ratings mix pairs"),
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


@pytest.mark.parametrize(("usual", "rare", "typo"), [(5, 1, 55), (1, 0, 11), (0, 1, 11)])
def test_a_typo_is_named_where_nearly_all_marks_are_the_same(usual, rare, typo):
    with pytest.raises(InputError, match=f"the rating '{typo}' is far from the others"):
        read_ratings(
            TASK, [message(n) | {"output": BAD, "rating": m} for n, m in enumerate([rare, typo, *[usual] * 58])]
        )
