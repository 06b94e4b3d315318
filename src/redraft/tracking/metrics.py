"""A compile's figures under names that MLflow takes, and that read well as columns."""

import re

from redraft.core.usage import Spend
from redraft.evaluation.heldout import HeldOut
from redraft.evaluation.report import Report
from redraft.evaluation.stats import Difference
from redraft.optimizers.report import Search

Metrics = dict[str, float | None]
# Logged before the rest, since MLflow's list of evaluation runs shows a run's first five metrics.
HEADLINE = ("score", "gain", "gain_low", "gain_high", "cost")


def compile_metrics(search: Search, held_out: HeldOut) -> Metrics:
    metrics = {**_spend("search", search.spent), **_spend("report", held_out.spent)}
    metrics["paid_calls"] = search.usage.paid.calls + held_out.usage.paid.calls
    metrics["cost"] = search.spent.cost + held_out.spent.cost
    if search.funnel:
        metrics |= {f"critiques_{name}": getattr(search.funnel, name) for name in ("proposed", "helped", "kept")}
    if held_out.tuned.n == 0:
        return metrics
    diagnosis = held_out.diagnosis
    metrics |= {name: value for name, value in scores(held_out.tuned).items() if name != "errors"}
    metrics |= {**gains(held_out.gain), "oracle_ceiling": diagnosis.oracle_ceiling}
    metrics |= {"critic_precision": diagnosis.precision, "critic_recall": diagnosis.recall}
    for credit in diagnosis.reviewers:
        counts = credit.model_dump(exclude={"reviewer"})
        metrics |= {f"reviewer_{key_of(credit.reviewer)}_{name}": count for name, count in counts.items()}
    for report in held_out.reports:
        metrics |= {f"{key_of(report.name)}_{name}": value for name, value in scores(report).items()}
    metrics |= {f"tuned_part_{key_of(name)}": value for name, value in held_out.tuned.parts.items()}
    metrics |= check_metrics(held_out.tuned)
    metrics |= {f"score_without_least_sure_{percent}": left.score for percent, left in held_out.tuned.surest.items()}
    metrics |= {"escalated": held_out.tuned.escalated} if held_out.strong_alone else {}
    if start := held_out.against_start:
        low, high = start.difference.interval
        metrics |= {"gain_over_start": start.difference.mean, "gain_over_start_low": low, "gain_over_start_high": high}
    return {name: metrics[name] for name in HEADLINE} | metrics


def gains(gain: Difference) -> Metrics:
    metrics = {"test_rows": gain.n, "gain": gain.mean, "gain_low": gain.interval[0], "gain_high": gain.interval[1]}
    return {**metrics, "rows_fixed": gain.fixed, "rows_broken": gain.broken}


def scores(report: Report) -> Metrics:
    return {
        "score": report.score,
        "score_low": report.interval[0],
        "score_high": report.interval[1],
        "errors": report.errors,
        **{name: value for name, value in report.costs.items() if value is not None},
        "cost_per_row": report.usage.cost / max(1, report.n),
    }


def check_metrics(report: Report) -> Metrics:
    rates: Metrics = {f"fails_{key_of(name)}": rate for name, rate in report.check_failures.items()}
    return rates | ({"failed_required": report.failed_required} if rates else {})


def _spend(stage: str, spend: Spend) -> Metrics:
    return {f"{stage}_calls": spend.calls, f"{stage}_tokens": spend.tokens, f"{stage}_cost": spend.cost}


def key_of(name: str) -> str:
    """A name as a key that MLflow takes. It refuses one such as `pass@1`."""
    return re.sub(r"\W+", "_", name)[:100]
