"""Reports as terminal text."""

from collections.abc import Iterator

from redraft.cli.terminal import duration, say, table
from redraft.core.text import counted
from redraft.core.time_left import FEWEST_STEPS
from redraft.core.usage import Usage
from redraft.evaluation.report import Report
from redraft.evaluation.stats import Sensitivity
from redraft.evaluation.verdicts import detectable, no_verdict, points, score
from redraft.jobs.compare import Ranking
from redraft.jobs.estimate import Estimate


def estimate(plan: Estimate) -> None:
    cost = f", about ${plan.expected_cost:.2f}" if plan.expected_cost else ""
    say(f"Searching on {plan.train_rows} train and {plan.dev_rows} dev rows, then testing on up to {plan.test_rows}.")
    if plan.expected_test_rows < plan.test_rows:
        say(f"The cap may cover only about {plan.expected_test_rows} of them, or more if most rows stop early.")
    say(
        f"About {plan.expected_calls} calls{cost}, at most {plan.most_calls}; up to {plan.search_calls} for the search."
    )
    say(f"Calls for each stage: {', '.join(f'{stage} {calls}' for stage, calls in plan.plan.items())}.")
    if plan.timed_here:
        say(f"About {duration(plan.expected_seconds)} (at this model's last speed on this task).")
    else:
        say(f"This task has not been timed here on this model. The time left shows after about {FEWEST_STEPS} calls.")


def sensitivity(expected: Sensitivity) -> None:
    say(f"If scores are pass or fail: {detectable(expected)} Graded scores need fewer rows.")


def evaluation(report: Report) -> None:
    if reason := no_verdict(report):
        say(reason, "bold")
        return say(usage_line(report.usage))
    say(f"Score {score(report)} on {counted(report.n, 'row')} (95% interval).", "bold")
    for name, value in report.parts.items():
        say(f"  {name}: {100 * value:.1f}")
    check_failures({"Fails": report})
    faults(report)
    if report.skipped:
        say(f"The budget ran out: the score leaves out {counted(report.skipped, 'unfinished row')}.")
    if report.dollars_per_1000_rows:
        say(f"1,000 such rows cost {report.dollars_text}, with a warm prompt cache.")
    if latency := report.latency:
        say(f"A row takes {latency[0]:.2f} s at the median, and {latency[1]:.2f} s at the 95th percentile.")
    return say(usage_line(report.usage))


def check_failures(reports: dict[str, Report]) -> None:
    """Print the share of outputs that fail each check, with a column for each report."""
    rates = [report.check_failures for report in reports.values()]
    if names := dict.fromkeys(name for found in rates for name in found):
        rows = [(name, *(f"{found[name]:.1%}" if name in found else "" for found in rates)) for name in names]
        table(["Check", *(f">{heading}" for heading in reports)], rows)


def rankings(found: list[Ranking]) -> None:
    if not found:
        say("There are no results yet. `redraft compile` and `redraft eval` store them.")
    for ranking in found:
        say(f"{ranking.task}, on the {counted(ranking.entries[0].scores.n, 'row')} that all share", "bold")
        models, in_dollars = len({entry.model for entry in ranking.entries}) > 1, ranking.in_dollars
        table(
            [
                "Variant",
                *["Model"] * models,
                ">Score [95%]",
                ">Against the first",
                *cost_columns(in_dollars),
                ">Errors",
            ],
            [
                (
                    entry.label + " *" * entry.efficient,
                    *[entry.model] * models,
                    score(entry.scores),
                    points(entry.behind) if entry.behind else "",
                    *cost_cells(entry.scores, in_dollars),
                    entry.scores.errors,
                )
                for entry in ranking.entries
            ],
        )
        cheaper = "costs less" if in_dollars else "uses fewer tokens"
        say(f"* Nothing above it {cheaper}. Differences are paired, and widened for the number of pairs.", "dim")
        if ranking.left_out:
            say(f"Left out, as scored on under half as many rows: {'; '.join(ranking.left_out)}.", "dim")
        say(f"{ranking.verdict}\n")


def cost_columns(in_dollars: bool) -> list[str]:
    return [">Calls /row", ">$/1,000 rows" if in_dollars else ">Tokens /row", ">Seconds p50/p95"]


def cost_cells(report: Report, in_dollars: bool) -> list[str]:
    cost = report.dollars_text if in_dollars else f"{report.tokens_per_row:.0f}"
    return [f"{report.calls_per_row:.1f}", cost, report.latency_text]


def usage_line(usage: Usage) -> str:
    return f"Needs {counted(usage.calls, 'call')} and {usage.tokens:,} tokens. {paid(usage)}"


def paid(usage: Usage) -> str:
    cost = f" (${usage.paid.cost:.4f})" if usage.paid.cost else ""
    return f"This run paid for {counted(usage.paid.calls, 'call')} and {usage.paid.tokens:,} tokens{cost}."


def faults(*reports: Report) -> None:
    """Of several reports, each line names those that it holds for: most often all, as they share their drafts."""
    names: dict[str, list[str]] = {}
    for report in reports:
        for line in _faults(report):
            names.setdefault(line, []).append(report.name)
    for line, holders in names.items():
        say(line if len(reports) == 1 else f"{', '.join(holders)}: {line}")


def _faults(report: Report) -> Iterator[str]:
    if failed := [row for row in report.scored if row.status == "error"]:
        yield f"{counted(len(failed), 'row')} failed and scored 0. The first: {failed[0].error}"
    if lost := [row for row in report.rows if row.lost]:
        yield f"The score leaves out {counted(len(lost), 'row')} that a model failed. The first: {lost[0].error}"
    if report.failed_required:
        names = dict.fromkeys(name for row in report.scored for name in row.failed_required)
        yield f"{counted(report.failed_required, 'row')} failed a required check ({', '.join(names)})."
    if report.bad_replies:
        replies = "1 reply was" if report.bad_replies == 1 else f"{report.bad_replies} replies were"
        first = next(fault for row in report.rows if row.trajectory for fault in row.trajectory.bad_replies)
        yield f"{replies} unusable, and the last good attempt was kept. The first: {first}"
