"""Reports show dollars for 1,000 rows and latency, and rank by dollars where every price is known."""

import pytest
from support.files import write_task
from support.writer import concepts_task, rows

import redraft
from redraft.evaluation.report import Report, RowResult
from redraft.page.page import page


def report_of(**columns):
    given = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    return Report(name="x", rows=[RowResult(key=str(n), inputs={}, score=1, **row) for n, row in enumerate(given)])


@pytest.mark.parametrize(
    ("seconds", "latency", "text"),
    [(range(101), (50, 95), "50/95"), ([0.5], (0.5, 0.5), "0.50/0.50"), ([1, None], None, ""), ([], None, "")],
)
def test_latency_is_the_median_and_95th_percentile_if_every_row_was_timed(seconds, latency, text):
    report = report_of(seconds=seconds)
    assert (report.latency, report.latency_text) == (latency, text)


@pytest.mark.parametrize(
    ("costs", "text"), [([1, 3], "$2,000.00"), ([0, 0], "$0.00"), ([4.2e-6], "$0.0042"), ([1, None], "")]
)
def test_dollars_are_shown_only_if_every_row_is_priced(costs, text):
    assert report_of(warm_cost=costs).dollars_text == text


@pytest.mark.parametrize(("cost", "dollars"), [(0.002, 2), (0, None)])
def test_a_result_of_an_earlier_release_shows_what_it_was_billed_and_no_latency(cost, dollars):
    stored = {"name": "x", "rows": [{"key": "a", "inputs": {}, "score": 1, "usage": {"calls": 1, "cost": cost}}]}
    report = Report.model_validate(stored)
    assert (report.dollars_per_1000_rows, report.latency) == (dollars, None)


def test_a_program_with_one_unpriced_model_has_no_figure_in_dollars(server):
    priced = redraft.connect("scripted", api_base=server.url, price=(1, 2))
    models = {"draft": priced, "critique": redraft.connect("big", api_base=server.url), "refine": priced}
    report = redraft.evaluate(redraft.SelfRefine(concepts_task(), models), data=rows(2))
    stored = type(report).model_validate_json(report.model_dump_json())
    assert (stored.usage.cost > 0, stored.dollars_per_1000_rows) == (True, None)


def test_the_front_is_drawn_on_dollars_until_a_result_has_no_price(cli, server):
    """The loop scores at least as well as the draft. It uses more tokens, on a model that is far cheaper."""
    task, address = write_task(), ["--api-base", server.url]
    shown = cli("eval", task, *address, "--model", "big", "--price", "120,120", "--rounds", 0).out
    tokens = sum(usage["total_tokens"] for _, usage in server.billed) / len(server.billed)
    assert f"1,000 such rows cost ${0.12 * tokens:.2f}" in shown
    assert "at the 95th percentile" in shown
    cli("eval", task, *address, "--model", "small", "--price", "0.1,0.1")

    (ranking,) = redraft.compare(task)
    assert [(entry.model, entry.efficient) for entry in ranking.entries] == [("small", True), ("big", False)]
    table, html = cli("compare", task).out, page([ranking])
    for text in (f"${0.12 * tokens:.2f}", ranking.entries[1].report.latency_text):
        assert (text in table, text in html) == (True, True)
    assert "Score against dollars" in html

    cli("eval", task, *address, "--model", "unpriced")
    (ranking,) = redraft.compare(task)
    assert [entry.model for entry in ranking.entries if entry.efficient] == ["big"]
    assert "Score against tokens" in page([ranking])


def test_a_compile_shows_dollars_and_latency_in_its_ladder_and_in_mlflow(cli, client, server):
    flags = [*server.flags, "--price", "120,120", "--search-calls", 40, "--no-baselines"]
    shown = cli("compile", write_task(), *flags).out
    (run,) = client.search_runs([e.experiment_id for e in client.search_experiments()], "metrics.draft_score >= 0")
    logged = run.data.metrics
    assert logged["draft_dollars_per_1000_rows"] == pytest.approx(0.12 * logged["draft_tokens_per_row"])
    line = next(line for line in shown.splitlines() if "tuned (the variant)" in line)
    latency = f"{logged['seconds_p50']:.2f}/{logged['seconds_p95']:.2f}"
    assert line.split()[-2:] == [f"${logged['dollars_per_1000_rows']:.2f}", latency]
