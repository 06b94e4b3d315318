"""The finished arms as Markdown tables and a plot."""

from itertools import cycle
from pathlib import Path

from arms import Result

from redraft import Report
from redraft.evaluation.heldout import points, score

OURS = "critique"
NUMBERS = ("dev_score", "prefix_tokens", "prefix_tokens_cached")


def scores_of(result: Result) -> Result:
    """What the tables need. It holds no text, so it can be committed and paired with arms from another machine."""

    def bare(row: Result) -> Result:
        usage = {name: row["usage"][name] for name in ("calls", "input_tokens", "output_tokens")}
        return {"key": row["key"], "inputs": {}, "status": row["status"], "score": row["score"], "usage": usage}

    kept = {name: result[name] for name in NUMBERS if name in result}
    if "search" in result:
        kept["search"] = {"spent": result["search"]["spent"]}
    return kept | {"reports": [{"name": r["name"], "rows": list(map(bare, r["rows"]))} for r in result["reports"]]}


def table(results: dict[str, Result]) -> str:
    reports = _reports(results)
    draft, ours = reports.get("draft"), reports.get(OURS)
    lines = [
        "| Program | Rows | Score | Over the draft | Tuned over this | Calls a row | Tokens a row | Search calls |",
        "|---|--:|---|---|---|--:|--:|--:|",
    ]
    for name, report in reports.items():
        cells = [
            "tuned" if name == OURS else name,
            report.n,
            score(report),
            points(report.against(draft)) if draft and report is not draft else "",
            points(ours.against(report)) if ours and report is not ours else "",
            f"{report.calls_per_row:.1f}",
            f"{report.tokens_per_row:.0f}",
            results.get(name, {}).get("search", {}).get("spent", {}).get("calls", ""),
        ]
        lines.append("| " + " | ".join(map(str, cells)) + " |")
    return "\n".join([*lines, "", *_with_checks(reports), *_against_the_best(reports), *_prefix_shares(results)])


def plot(results: dict[str, Result], out: Path) -> None:
    """Each finished variant's score on all dev rows, against the calls that its search spent."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for name, result in results.items():
        if "dev_score" in result and name not in ("baselines", "critique-checks"):
            calls, dev = result["search"]["spent"]["calls"], 100 * result["dev_score"]
            axes.scatter(calls, dev, marker="o" if name.startswith(OURS) else "s", label=name)
    axes.set(xlabel="Calls spent on the search", ylabel="Dev score", xlim=(0, None))
    axes.legend()
    figure.savefig(out)


def plot_costs(results: dict[str, Result], out: Path) -> None:
    """Each method's test score, against its calls and against its tokens."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 4.5), layout="constrained")
    for axes, cost in zip(figure.subplots(1, 2, sharey=True), ("calls_per_row", "tokens_per_row"), strict=True):
        for (name, report), marker in zip(_reports(results).items(), cycle("os^DvPX")):
            y, (low, high) = 100 * report.score, report.interval
            spread = [[y - 100 * low], [100 * high - y]]
            axes.errorbar(getattr(report, cost), y, spread, fmt=marker, elinewidth=0.5, label=name)
        axes.set(xlabel=cost.replace("_", " "), ylabel="Test score", xlim=(0, None))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper", fontsize=8)
    figure.savefig(out)


def _reports(results: dict[str, Result]) -> dict[str, Report]:
    reports: dict[str, Report] = {}
    for arm, result in results.items():
        for report in map(Report.model_validate, result["reports"]):
            name = report.name
            if name == "tuned":
                name = OURS if arm == "baselines" else arm
            elif name == "untuned" and arm == "critique-checks":
                name = "untuned-checks"
            reports.setdefault(name, report)
    return reports


def _with_checks(reports: dict[str, Report]) -> list[str]:
    ours, lines = reports.get("critique-checks"), []
    for rival in filter(None, (reports.get("best of 4"), reports.get("dspy.Refine"))):
        if ours:
            keys = {row.key for row in rival.rows}
            tokens = ours.but(rows=[row for row in ours.rows if row.key in keys]).tokens_per_row / rival.tokens_per_row
            lines.append(
                f"- critique-checks over {rival.name}: {points(ours.against(rival))}, on {tokens:.2f} of its tokens."
            )
    return lines


def _against_the_best(reports: dict[str, Report]) -> list[str]:
    """Each self-tuning method against the best that it could have chosen, picked with hindsight."""
    depths = [name for name in reports if name.endswith("with checks")]
    fields = {"adaptive, calibrated": depths, "auto": [name for name in reports if name != "auto"]}
    lines = []
    for name, field in fields.items():
        if name in reports and field:
            best = max(field, key=lambda rival: (round(reports[rival].score, 6), -reports[rival].calls_per_row))
            calls = reports[name].calls_per_row / reports[best].calls_per_row
            lines.append(
                f"- {name} over {best}: {points(reports[name].against(reports[best]))}, on {calls:.2f} of its calls."
            )
    return lines


def _prefix_shares(results: dict[str, Result]) -> list[str]:
    return [
        f"- {arm}: {result['prefix_tokens_cached'] / result['prefix_tokens']:.1%} of "
        f"{result['prefix_tokens']:,} shared-prefix tokens came from the engine's cache."
        for arm, result in results.items()
        if result.get("prefix_tokens")
    ]
