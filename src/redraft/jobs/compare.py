"""Ranking stored results by paired differences."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from pydantic import Field

from redraft.core.errors import InputError
from redraft.core.text import counted
from redraft.core.value import Row, Value
from redraft.core.viewable import Viewable, clipped
from redraft.evaluation import verdicts
from redraft.evaluation.report import Report, comparable_costs, in_dollars
from redraft.evaluation.stats import Difference
from redraft.jobs.targets import Target, results_of
from redraft.tracking.catalog import with_rows
from redraft.tracking.lookup import with_names
from redraft.variants.results import Result, all_stored, revised_between, stored

SUPERSEDED = "The task's latest results are ranked apart from these, as their rows or their metric differ."


class Entry(Value):
    """One variant in a ranking.

    `behind` is this entry less the leader. `efficient` means that no entry above it costs less. `scores` is
    its `report` without the rows' texts and attempts, which are only read from the stored `result` when needed.
    """

    variant: str
    label: str
    model: str
    scores: Report
    behind: Difference | None
    efficient: bool
    result: Result = Field(repr=False)

    @cached_property
    def report(self) -> Report:
        return with_rows(self.result).report.only({row.key for row in self.scores.rows})

    def summary(self) -> dict[str, Any]:
        # The scores alone don't give the usage of only some rows.
        report = self.scores if len(self.scores.rows) == len(self.result.report.rows) else self.report
        return {**self.model_dump(exclude={"scores", "result"}), "date": self.result.date, **report.summary()}

    @property
    def prompts(self) -> dict[str, Any]:
        return self.result.prompts


class Ranking(Viewable, Value):
    """Best first, on the rows that all entries share. The intervals allow for every pair that might have led."""

    task: str
    entries: tuple[Entry, ...]
    left_out: tuple[str, ...] = ()
    caution: str = ""

    @property
    def in_dollars(self) -> bool:
        """Whether the entries' costs are compared in dollars. Otherwise they are compared in tokens."""
        return in_dollars([entry.scores for entry in self.entries])

    @property
    def verdict(self) -> str:
        leader, *others = self.entries
        finding = verdicts.ranking(leader.label, [(entry.label, entry.behind) for entry in others if entry.behind])
        return f"{finding} {self.caution}".strip()

    def summary(self) -> dict[str, Any]:
        entries = [entry.summary() for entry in self.entries]
        return {"task": self.task, "verdict": self.verdict, "entries": entries, "left_out": self.left_out}

    def summary_line(self) -> str:
        entries = [entry.scores.named_score(entry.label) for entry in self.entries]
        return f"{clipped(self.task)!r} on {counted(self.entries[0].scores.n, 'row')}, {_first_few(entries, ', ')}"

    def to_records(self) -> list[Row]:
        return [
            {"task": self.task, "name": entry.label, "variant": entry.variant, "model": entry.model}
            | entry.scores.measures("behind", entry.behind)
            | {"efficient": entry.efficient}
            for entry in self.entries
        ]


class Rankings(Viewable, list[Ranking]):
    """A list with a ranking for each set of rows and metric."""

    def summary_line(self) -> str:
        return _first_few([ranking.summary_line() for ranking in self], "; ") or "no results"

    def to_records(self) -> list[Row]:
        return [{"ranking": index, **record} for index, ranking in enumerate(self) for record in ranking.to_records()]


class History(Viewable, list[Result]):
    """Stored results, oldest first. Their reports hold the scores, without the rows' texts and attempts."""

    def summary_line(self) -> str:
        return f"{counted(len(self), 'result')}" + (f", from {self[0].date} to {self[-1].date}" if self else "")

    def to_records(self) -> list[Row]:
        return [
            {"date": result.date, "name": result.report.name}
            | result.model_dump(include={"task", "variant", "model", "exam"})
            | {
                key: value
                for key, value in result.report.measures("gain", None).items()
                if not key.startswith(("gain", "clear"))
            }
            for result in self
        ]

    def _repr_html_(self) -> str:
        return str(self.to_pandas().to_html())


def history(*targets: Target) -> History:
    """Return every stored result of these variants or tasks, or of all. `compare` ranks only the latest of each."""
    wanted = {result.variant for target in targets for result in results_of(target)[1]}
    return History(with_names([result for result in all_stored() if not targets or result.variant in wanted]))


def _first_few(items: list[str], separator: str, most: int = 3) -> str:
    rest = [f"and {len(items) - most} more"] if len(items) > most else []
    return separator.join([*items[:most], *rest])


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Large results are millions of objects with no cycles. Python's collector would take most of the time on them."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@_without_collecting()
def compare(*targets: Target) -> Rankings:
    """A variant stands for itself, a task for all its results, and no target for every result there is."""
    groups = [[(label, result) for result in found] for label, found in map(results_of, targets)]
    groups = groups or [[(None, result) for result in with_names(stored())]]
    exams = [
        e for e in dict.fromkeys(r.exam for _, r in groups[0]) if all(any(r.exam == e for _, r in g) for g in groups)
    ]
    if targets and not exams:
        raise InputError(
            "these were scored on different rows, or by different metrics, so they can't be paired. "
            "Score each alike: redraft eval TARGET --task TASK.toml (or --data FILE)"
        )
    named = [label for group in groups for label, _ in group if label]
    results = [result for group in groups for _, result in group if result.exam in exams]
    latest = {result.task: result.exam for result in sorted(results, key=lambda result: result.time)}
    rankings = Rankings()
    for exam in exams:
        ranking = _rank([entry for group in groups for entry in _fullest(group, exam)], named)
        is_latest = exam in latest.values()
        rankings.append(ranking if is_latest else ranking.but(caution=f"{ranking.caution} {SUPERSEDED}".strip()))
    return rankings


def _fullest(group: Sequence[tuple[str | None, Result]], exam: str) -> list[tuple[str, Result]]:
    """Each variant once, by its result on the most rows."""
    in_exam = sorted((entry for entry in group if entry[1].exam == exam), key=lambda entry: entry[1].report.n)
    return list({r.variant: (label or f"{r.report.name} {r.variant}", r) for label, r in in_exam}.values())


def _rank(results: Sequence[tuple[str, Result]], named: Sequence[str]) -> Ranking:
    # A short trial run would cut every other result down to its few rows, so it counts only if asked for.
    most = max(result.report.n for _, result in results)
    short = [(label, result) for label, result in results if 2 * result.report.n < most and label not in named]
    results = [(label, result) for label, result in results if 2 * result.report.n >= most or label in named]
    shared = set.intersection(*({row.key for row in result.report.scored} for _, result in results))
    if not shared:
        raise InputError("these results have no scored row in common. Evaluate them again without a cap.")
    reports = [result.report.only(shared) for _, result in results]
    costs = comparable_costs(reports)
    order = sorted(range(len(results)), key=lambda index: (-reports[index].score, costs[index]))
    pairs = max(1, len(results) * (len(results) - 1) // 2)
    entries = [
        Entry(
            variant=results[index][1].variant,
            label=results[index][0],
            model=results[index][1].model,
            scores=reports[index],
            result=results[index][1],
            behind=reports[index].against(reports[order[0]], pairs) if rank else None,
            efficient=all(costs[ahead] >= costs[index] for ahead in order[:rank]),
        )
        for rank, index in enumerate(order)
    ]
    return Ranking(
        task=results[0][1].task,
        entries=tuple(entries),
        left_out=tuple(label for label, _ in short),
        caution=revised_between([result for _, result in results]),
    )
