"""An evaluation's slices, comparison and gate, and the history of results, as terminal text."""

from collections.abc import Sequence

from redraft.cli.terminal import say, table
from redraft.core.text import counted, describe
from redraft.core.viewable import clipped
from redraft.evaluation.comparison import Change, Comparison
from redraft.evaluation.gate import Evaluation
from redraft.evaluation.verdicts import points
from redraft.variants.results import Result

# The most changed rows that are printed in each direction, and the most characters of each text.
MOST_CHANGES, SHOWN_CHARACTERS = 10, 400


def gate(evaluation: Evaluation) -> None:
    if evaluation.slices and evaluation.sound:
        _slices(evaluation)
    if evaluation.comparison and evaluation.sound:
        changed_rows(evaluation.comparison)
        say(f"\n{evaluation.comparison.verdict}", "bold")
    if evaluation.run_id:
        say(f"MLflow run {evaluation.run_id}.")
    for failure in evaluation.failures:
        say(f"Failed: {failure}", "bold red")


def history(results: Sequence[Result]) -> None:
    if not results:
        return say("There are no results yet. `redraft compile` and `redraft eval` store them.")
    return table(
        ["Date", "Task", "Variant", "Model", "Rows and metric", ">Rows", ">Score [95%]"],
        [
            (r.date, r.task, f"{r.report.name} {r.variant}", r.model, r.exam, r.report.n, r.report.score_text)
            for r in results
        ],
    )


def _slices(evaluation: Evaluation) -> None:
    baselines = [evaluation.comparison.baseline] if evaluation.comparison else []
    say()
    table(
        [f" {evaluation.by}", ">Rows", ">Score [95%]", *(f">Against {baseline.name}" for baseline in baselines)],
        [
            (clipped(value), report.n, report.score_text, *(points(report.against(other)) for other in baselines))
            for value, report in evaluation.slices.items()
        ],
    )


def changed_rows(comparison: Comparison) -> None:
    for direction, kinds in {"worse": ("broken", "worse"), "better": ("fixed", "better")}.items():
        found = [change for change in comparison.changes if change.kind in kinds]
        if found:
            say(f"\n{counted(len(found), 'row')} scored {direction} than with {comparison.baseline.name}", "bold")
        for change in found[:MOST_CHANGES]:
            _change(change)
        if len(found) > MOST_CHANGES:
            say(f"... and {len(found) - MOST_CHANGES} more, which --json lists.", "dim")


def _change(change: Change) -> None:
    lines = [describe(change.after.inputs, change.after.inputs)]
    lines += [] if change.label is None else [f"Label: {change.label}"]
    for side, row in {"Before": change.before, "Now": change.after}.items():
        lines.append(f"{side} ({100 * (row.score or 0):.0f}): {row.error if row.output is None else row.output}")
        lines += [f"  Feedback: {row.feedback}"] if row.feedback and row.score != 1 else []
    say("- " + "\n".join(clipped(line, SHOWN_CHARACTERS) for line in lines).replace("\n", "\n  "))
