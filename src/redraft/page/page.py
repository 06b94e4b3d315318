"""What the template needs. Jinja escapes every value, so users' and models' text stays text."""

from collections.abc import Sequence
from difflib import unified_diff
from typing import Any

from redraft.core.viewable import environment
from redraft.evaluation.comparison import changes
from redraft.evaluation.heldout import points, score
from redraft.evaluation.report import comparable_costs
from redraft.evaluation.row_result import RowResult
from redraft.jobs.compare import Entry, Ranking
from redraft.page import charts
from redraft.variants.prompts import as_lines

# For each variant. The changed rows come first in being kept.
MOST_ROWS = 300
# For each variant against the leader, in each direction.
MOST_CHANGES = 100
KINDS = {"fixed": "Fixed", "broken": "Broken", "better": "Better", "worse": "Worse", "failed": "Failed"}


def page(rankings: Sequence[Ranking]) -> str:
    helpers = {helper.__name__: helper for helper in (points, score, shown_rows)}
    sections = [_section(ranking) for ranking in rankings]
    template = environment("redraft.page").get_template("page.html")
    return template.render(sections=sections, charts=charts, KINDS=KINDS, MOST_CHANGES=MOST_CHANGES, **helpers)


def shown_rows(entry: Entry) -> list[tuple[int, RowResult]]:
    numbered = list(enumerate(entry.report.scored, 1))
    return sorted(sorted(numbered, key=lambda pair: not pair[1].changes)[:MOST_ROWS], key=lambda pair: pair[0])


def _section(ranking: Ranking) -> dict[str, Any]:
    entries = ranking.entries
    reports = [entry.report for entry in entries]
    costs = comparable_costs(reports)
    cost = charts.across(costs, smallest_step=1e-6 if ranking.in_dollars else 1)
    scores = charts.upward([100 * end for report in reports for end in report.interval])
    places = [(cost.place(x), scores.place(100 * report.score)) for x, report in zip(costs, reports, strict=True)]
    rounds = {index: found for index, report in enumerate(reports) if (found := charts.score_by_round(report))}
    depth = charts.across([1, *(len(found) - 1 for found in rounds.values())])
    heights = charts.upward([value for found in rounds.values() for value in found] or [0, 100])
    lines = [[(depth.place(n), heights.place(value)) for n, value in enumerate(found)] for found in rounds.values()]
    return {
        "ranking": ranking,
        "cost_axes": (cost, scores),
        "cost_marks": list(zip(places, charts.apart(places), strict=True)),
        "front": sorted(place for place, entry in zip(places, entries, strict=True) if entry.efficient),
        "round_axes": (depth, heights),
        "round_marks": list(zip(rounds, lines, charts.apart([line[-1] for line in lines]), strict=True)),
        "changes": [changes(entries[0].report, entry.report) for entry in entries[1:]],
        "differences": [_prompt_changes(entry, entries[0]) for entry in entries[1:]],
    }


def _prompt_changes(entry: Entry, leader: Entry) -> list[str] | None:
    if not (entry.prompts and leader.prompts):
        return None
    before, after = (as_lines(known.prompts)[1:] for known in (entry, leader))
    return [line for line in list(unified_diff(before, after, lineterm=""))[2:] if not line.startswith("@@")]
