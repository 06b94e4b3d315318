"""A test counts no row that was tuned on, and a replay replaces no fresher measurement."""

import sqlite3

import pytest
from support.engine import Scripted
from support.files import write_rows, write_task
from support.writer import rows, writer

import redraft
from redraft import InputError, Variant
from redraft.variants.results import stored

QUICK = {"baselines": False, "track": False, "search_calls": 60, "method": "draft"}


@pytest.fixture
def first():
    """A variant that was tuned on 20 of the first 30 rows."""
    write_rows("first.jsonl", rows(30))
    return redraft.compile(write_task(), Scripted().lm, data="first.jsonl", out="first.json", **QUICK)


def inputs_of(report):
    return {str(row.inputs) for row in report.rows}


def test_eval_leaves_out_the_rows_that_were_tuned_on_and_counts_them(first, caplog):
    report = redraft.evaluate("first.json", Scripted().lm, data=rows(36))
    assert (report.n, report.to_json()["tuned_on"]) == (16, 20)
    assert inputs_of(first.held_out.tuned) < inputs_of(report)
    assert "20 rows that were tuned on" in caplog.text


def test_a_score_on_nothing_but_tuned_rows_is_not_stored(first, caplog):
    train = redraft.Task.load(write_task()).with_data("first.jsonl").splits.train
    before = stored(first.variant.id)
    assert redraft.evaluate("first.json", Scripted().lm, data=train).tuned_on == 10
    assert (stored(first.variant.id), "is no test" in caplog.text) == (before, True)


def test_a_variant_with_no_record_of_its_rows_is_not_tested_on_its_examples():
    task = redraft.Task("t", "Answer.", ["q"], label="a", metric={"use": "exact_match"})
    data = [{"q": f"Is {n} odd?", "a": "no"} for n in range(5)]
    variant = redraft.compile(task.with_data(data), Scripted(lambda _: "no").lm, **QUICK).variant
    examples = [{"fields": {"q": "is 3 odd", "a": "no"}, "origin": "label"}]
    older = variant.but(tuned_on="", steps={"draft": variant.steps["draft"].but(examples=examples)})
    assert variant.but(tuned_on="").id == variant.id
    report = redraft.evaluate(older, Scripted(lambda _: "no").lm, data=data)
    assert [row.inputs["q"] for row in report.rows] == [f"Is {n} odd?" for n in (0, 1, 2, 4)]


def test_a_compile_from_a_variant_tests_only_on_rows_that_are_new_to_it(first):
    data = {"train": rows(10, 40), "dev": rows(10, 50), "test": rows(36)}
    second = redraft.compile("first.json", Scripted().lm, data=data, out="second.json", **QUICK)
    assert second.held_out.tuned.n == 16
    assert "20 rows that were tuned on" in " ".join(second.held_out.notes)
    assert len(Variant.load("second.json").tuned_on.split()) == 40
    with pytest.raises(InputError, match="every test row was tuned on"):
        redraft.compile(
            "second.json",
            Scripted().lm,
            data={"train": rows(9, 60), "dev": rows(9, 70), "test": data["dev"]},
            **QUICK,
        )


def test_an_audit_leaves_out_the_rows_that_were_tuned_on(first):
    assert redraft.audit("first.json", Scripted().lm, data=rows(36), method="self-refine", track=False).rows == 16


def test_a_compile_compares_no_candidates_on_the_examples_that_it_starts_with(first):
    examples = [{"fields": {"concepts": ", ".join(row["concepts"]), "output": "Text."}} for row in rows(10, 50)]
    examples = [example | {"origin": "label"} for example in examples]
    start = first.variant.but(steps={"draft": first.variant.steps["draft"].but(examples=examples)})
    data = {"train": rows(10, 40), "dev": rows(10, 50), "test": rows(10, 60)}
    with pytest.raises(InputError, match="every dev row is an example"):
        redraft.compile(start, Scripted().lm, data=data, **QUICK)


def test_rows_that_were_tuned_on_do_not_stop_a_promotion(first):
    current = first.variant.but(tuned_on="", steps={"draft": first.variant.steps["draft"].but(examples=(), nearest=1)})
    assert [redraft.evaluate(one, Scripted().lm, data=rows(36)).n for one in (current, first.variant)] == [36, 16]
    redraft.promote(current)
    promotion = redraft.promote(first.variant)
    assert (promotion.promoted, promotion.difference.n) == (True, 16)
    assert "20 rows that were tuned on" in promotion.verdict


def test_a_replay_replaces_no_fresher_measurement_and_says_how_old_it_is(cli, server, home):
    command = ["eval", write_task(), "--method", "draft", *server.flags, "--json"]
    server.script = writer
    old = cli(*command)
    assert "oldest reply" not in old.err
    server.script = lambda messages: "Nothing at all."
    fresh = cli(*command, "--no-cache").json["score"]
    for date, said in (("time - 3 * 86400", "is 3 days old"), ("NULL", "has no date")):
        with sqlite3.connect(home / "journal.db") as journal:
            journal.execute(f"UPDATE details SET time = {date}")
        journal.close()
        replay = cli(*command)
        assert (replay.json["score"], said in " ".join(replay.err.split())) == (old.json["score"], True)
        assert [result.report.score for result in stored()] == [fresh] != [old.json["score"]]


def test_a_fresher_measurement_replaces_an_older_one_even_when_it_is_replayed(cli, server):
    command = ["eval", write_task(), "--method", "draft", *server.flags, "--json"]
    server.script = lambda messages: "Nothing at all."
    cli(*command, "--no-cache")
    server.script = writer
    scores = [cli(*command).json["score"] for _ in range(2)]
    assert [result.report.score for result in stored()] == scores[1:] != [0]
