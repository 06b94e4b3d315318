"""Each result as HTML for a notebook's cell. Jinja escapes every value, so users' and models' text stays text."""

from functools import cache

from jinja2 import Template

from redraft.core.text import counted, describe
from redraft.evaluation.report import Report, RowResult
from redraft.evaluation.verdicts import no_verdict, points, score
from redraft.notebook.records import arms
from redraft.notebook.summaries import clipped, summary
from redraft.page.page import environment, kinds, word_changes

# A notebook's file holds every output, so a view shows a sample. `to_pandas` has all.
MOST_ROWS = 10


def html(result: object) -> str:
    """The template picks the view by the name of the result's class."""
    return _template().render(result=result, classes=[kind.__name__ for kind in type(result).__mro__])


def telling_rows(report: Report) -> list[tuple[int, RowResult]]:
    """Rows with their positions. Those that refining harmed, failed on or helped take turns, before any other."""
    groups: dict[str, list[tuple[int, RowResult]]] = {}
    for position, row in enumerate(report.rows):
        groups.setdefault(change_in(row), []).append((position, row))
    turns = [(not change, turn, pair) for change, group in groups.items() for turn, pair in enumerate(group)]
    chosen = sorted(turns, key=lambda entry: entry[:2])[:MOST_ROWS]
    return sorted((pair for *_, pair in chosen), key=lambda pair: pair[0])


def change_in(row: RowResult) -> str:
    """A word for how the row's output compares with its draft, or for why it has no score."""
    if row.status != "ok":
        return "failed" if row.status == "error" else "skipped"
    return next(iter(kinds(row)), "") if row.attempt_scores else ""


@cache
def _template() -> Template:
    helpers = (arms, change_in, clipped, counted, describe, no_verdict, points, score, telling_rows, word_changes)
    names = {helper.__name__: helper for helper in helpers}
    return environment("redraft.notebook").get_template("view.html", globals={**names, "summary": summary})
