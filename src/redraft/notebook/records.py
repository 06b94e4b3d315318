"""Each result as flat records, for a DataFrame. What was not measured is `None`, never 0."""

from functools import singledispatch

from redraft.core.trajectory import Trajectory
from redraft.core.value import Row
from redraft.evaluation.heldout import HeldOut
from redraft.evaluation.report import Report, RowResult
from redraft.evaluation.stats import Difference
from redraft.jobs.compare import Ranking, Rankings
from redraft.jobs.compile import Compiled
from redraft.optimizers.record import Search


@singledispatch
def records(result: object) -> list[Row]:
    raise NotImplementedError(type(result))


@records.register
def _(trajectory: Trajectory) -> list[Row]:
    return [
        {
            "text": attempt.text,
            "parent": attempt.parent,
            "picked": index == trajectory.pick,
            "valid": not attempt.invalid,
            "checks": attempt.score.value if attempt.score else None,
            "approved": attempt.critique.approves if attempt.critique else None,
            "feedback": attempt.feedback,
            "rating": attempt.rating,
            "note": attempt.note,
        }
        for index, attempt in enumerate(trajectory.attempts)
    ]


@records.register
def _(report: Report) -> list[Row]:
    return [_row(row) for row in report.rows]


@records.register
def _(held_out: HeldOut) -> list[Row]:
    draft = held_out.draft

    def gain(report: Report) -> Difference | None:
        return report.against(draft) if report is not draft and report.sound and draft.sound else None

    return [{"name": report.name, **_measures(report, "gain", gain(report))} for report in arms(held_out)]


@records.register
def _(compiled: Compiled) -> list[Row]:
    return records(compiled.held_out)


@records.register
def _(search: Search) -> list[Row]:
    return [{**candidate.model_dump(), "examples": len(candidate.examples)} for candidate in search.candidates]


@records.register
def _(ranking: Ranking) -> list[Row]:
    return [
        {"task": ranking.task, "name": entry.label, "variant": entry.variant, "model": entry.model}
        | _measures(entry.report, "behind", entry.behind)
        | {"efficient": entry.efficient}
        for entry in ranking.entries
    ]


@records.register
def _(rankings: Rankings) -> list[Row]:
    return [{"ranking": index, **record} for index, ranking in enumerate(rankings) for record in records(ranking)]


def arms(held_out: HeldOut) -> list[Report]:
    """The ladder from the plain draft to the variant, and then the other baselines."""
    return [*held_out.ladder, *(report for report in held_out.baselines if report is not held_out.drafts)]


def _row(row: RowResult) -> Row:
    trajectory = row.trajectory
    own = {
        "draft": trajectory.attempts[0].text if trajectory else None,
        "output": row.output,
        "draft_score": row.attempt_scores[0] if row.attempt_scores else None,
        "score": row.score,
        **{f"part_{name}": value for name, value in row.parts.items()},
        "feedback": row.feedback,
        "status": row.status,
        "error": row.error,
        "stop_reason": trajectory.stop_reason if trajectory else None,
        "calls": row.usage.calls,
        "tokens": row.usage.tokens,
        "cost": row.usage.cost,
    }
    return {f"input_{name}" if name in own else name: value for name, value in row.inputs.items()} | own


def _measures(report: Report, name: str, difference: Difference | None) -> Row:
    """`name` is the column for the paired `difference`."""
    score = (report.score, *report.interval) if report.sound else (None, None, None)
    paired = (difference.mean, *difference.interval, difference.clear) if difference else (None, None, None, None)
    columns = ("score", "score_low", "score_high", name, f"{name}_low", f"{name}_high", "clear")
    return {
        "rows": report.n,
        **dict(zip(columns, (*score, *paired), strict=True)),
        "calls_per_row": report.calls_per_row,
        "tokens_per_row": report.tokens_per_row,
        "errors": report.errors,
    }
