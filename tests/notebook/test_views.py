"""Reprs, HTML views and DataFrames, of results that real jobs made on a scripted model."""

import asyncio
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.engine import Scripted
from support.writer import concepts_task, writer

import redraft
from redraft.core.attempt import Attempt
from redraft.core.text import visible
from redraft.core.viewable import word_changes
from redraft.evaluation.report import MOST_SHOWN, RowResult

HOSTILE = '<img src=x onerror="document.title=1"></div><script>document.title=1</script>\x1b[2J\u202e'


class Parsed(HTMLParser):
    """`text` has the text directly inside each kind of tag."""

    def __init__(self, result):
        super().__init__()
        self.text, self.open = {}, []
        self.feed(result._repr_html_())
        assert not self.open

    def handle_starttag(self, tag, attributes):
        self.open.append(tag)
        self.text.setdefault(tag, [])

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        if self.open:
            self.text[self.open[-1]].append(data)


def trajectory(*texts):
    attempts = [Attempt(text=text, parent=n - 1 if n else None) for n, text in enumerate(texts)]
    return redraft.Trajectory(attempts=attempts, pick=len(texts) - 1, stop_reason="round_limit")


def scored(number, before, after, **fields):
    run = trajectory("draft", "rewrite")
    row = RowResult(key=str(number), inputs={"text": f"row{number}."}, output=run.output, trajectory=run)
    return row.but(**{"score": after, "attempt_scores": (before, after), **fields})


def test_a_trajectory_shows_the_words_that_changed():
    run = trajectory("The cat sat down.", "The old dog sat down.")
    assert repr(run) == str(run) == "<Trajectory: 'The old dog sat down.', attempt 2 of 2, round_limit, 0 calls>"
    view = Parsed(run)
    assert (view.text["del"], view.text["ins"]) == ([" cat"], [" old dog"])
    assert ">#2 rewrite of #1, picked<" in run._repr_html_()
    assert run.to_pandas()[["text", "picked"]].values.tolist() == [["The cat sat down.", False], [run.output, True]]
    assert len(repr(trajectory("word " * 10_000))) < 300


def test_a_programs_output_fields_are_still_read_as_a_predictions():
    run = redraft.SelfRefine("question -> answer", Scripted(["Paris"]).lm, rounds=0)(question="Capital of France?")
    assert (run.answer, run["answer"]) == ("Paris", "Paris")
    assert repr(run).startswith("<Trajectory: 'Paris'")


def test_changes_are_as_small_in_any_script():
    assert [piece for piece in word_changes("我喜欢猫。", "我喜欢狗。") if piece[0] != "span"] == [
        ("del", "猫"),
        ("ins", "狗"),
    ]
    assert word_changes("किताब", "किताबें") == [("del", "किताब"), ("ins", "किताबें")]


@given(st.text(), st.text())
def test_any_text_is_shown_whole_and_as_text(before, after):
    view = Parsed(trajectory(before, after))
    assert set(view.text) <= {"div", "style", "span", "ins", "del"}
    shown = "".join(view.text.get("span", []) + view.text.get("ins", []))
    assert sorted(shown) == sorted(visible(after))


def test_a_large_report_shows_a_few_rows_with_the_rare_harm_among_them():
    rows = [scored(n, 1, 1) for n in range(500)] + [scored(n, 0, 1) for n in range(500, 999)] + [scored(999, 1, 0)]
    report = redraft.Report(name="tuned", rows=rows)
    assert repr(report).startswith("<Report: 'tuned' scores 99.9 [")
    assert len(repr(report)) < 100
    view = report._repr_html_()
    assert view.count("<details>") == MOST_SHOWN
    assert "row999." in view
    assert "row0." not in view
    frame = report.to_pandas()
    assert (len(frame), frame.draft_score.sum(), frame.score.mean()) == (1000, 501, report.score)


def test_what_was_not_measured_has_no_score_in_any_view():
    lost = RowResult(key="1", inputs={"score": "mine"}, status="error", error="HTTP 503", error_kind="outage")
    report = redraft.Report(name="tuned", rows=[lost, RowResult(key="2", inputs={"score": "too"}, status="skipped")])
    assert repr(report) == "<Report: 'tuned' has no score on 0 rows, 1 failed, 1 skipped>"
    assert Parsed(report).text["b"][0].startswith("No verdict")
    frame = report.to_pandas()
    assert frame.score.isna().all()
    assert list(frame.input_score) == ["mine", "too"]
    for empty in (report.but(rows=()), redraft.compare()):
        assert repr(empty)
        assert Parsed(empty)
        assert empty.to_pandas().empty


@pytest.fixture
def compiled():
    """Markup is in the model's name and in all that it writes."""
    model = Scripted(lambda messages: writer(messages).replace("today", HOSTILE), name=HOSTILE)
    return redraft.compile(concepts_task(6, 6, 6), model.lm, search_calls=80, baselines=False, track=False)


def test_a_compile_and_a_comparison_in_every_view(compiled):
    held_out, rankings = compiled.held_out, redraft.compare()
    for result in (compiled, held_out, compiled.search, held_out.tuned, rankings, rankings[0]):
        assert len(repr(result)) < 400
        assert repr(result).isprintable()
        assert not {"img", "script"} & set(Parsed(result).text)
        assert not {"\x1b", "\u202e"} & set(result._repr_html_())
        assert len(result.to_pandas())
    assert held_out.verdict in Parsed(compiled).text["b"]
    assert visible(HOSTILE) in Parsed(rankings).text["span"]
    arms = compiled.to_pandas().set_index("name")
    assert dict(arms.score) == {report.name: report.score for report in held_out.reports}
    assert arms.gain[held_out.tuned.name] == held_out.gain.mean
    assert list(rankings.to_pandas().variant) == [entry.variant for entry in rankings[0].entries]
    assert isinstance(rankings, list)


def test_a_compile_runs_inside_an_event_loop_with_an_asynchronous_metric():
    async def metric(row, output):
        await asyncio.sleep(0)
        return sum(concept in output for concept in row["concepts"]) / 4

    def compile():
        task = concepts_task(6, 6, 6, metric=metric)
        return redraft.compile(task, Scripted().lm, search_calls=60, baselines=False, track=False)

    async def cell():
        return compile()

    inside, outside = asyncio.run(cell()), compile()
    assert inside.variant.id == outside.variant.id
    assert inside.held_out.tuned.scores == outside.held_out.tuned.scores
    assert inside.held_out.tuned.score > 0


def test_a_compile_shows_its_progress_unless_the_caller_takes_it(capsys):
    options, seen = {"search_calls": 60, "baselines": False, "track": False}, []
    redraft.compile(concepts_task(6, 6, 6), Scripted().lm, **options)
    shown = capsys.readouterr()
    redraft.compile(concepts_task(6, 6, 6), Scripted().lm, on_progress=seen.append, **options)
    assert all(state.stage in shown.err for state in seen)
    assert seen
    assert shown.out == ""
    assert "calls" not in capsys.readouterr().err
