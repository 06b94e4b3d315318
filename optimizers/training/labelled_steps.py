"""Solutions whose first wrong step is known, either from a file or from Monte Carlo completions."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from redraft.core.errors import BadReplyError, InputError
from redraft.core.text import as_text, counted
from redraft.core.value import Row
from redraft.evaluation.runner import Metric
from redraft.programs.program import Program
from redraft.programs.steps.step_scores import MOST_STEPS, capped, split_steps
from redraft.programs.steps.writers import Drafter
from redraft.tasks.list_cells import listed
from redraft.tasks.rows import Shape, read_rows
from redraft.tasks.schema import TaskFile

NONE_WRONG = -1


class Solution(NamedTuple):
    """A solution's steps, and the index of the first wrong one, counted from 0."""

    inputs: Row
    steps: list[str]
    first_wrong: int


def read_solutions(path: Path, task: TaskFile, columns: Mapping[str, str]) -> list[Solution]:
    solutions = []
    for number, row in enumerate(read_rows(path, Shape([*task.inputs, "steps", "label"], task.lists, columns)), 1):
        place, cell, label = f"{path}, row {number}", row["steps"], as_text(row["label"]).strip().removesuffix(".0")
        # Steps are split at line breaks only, because a step may contain commas.
        is_text = isinstance(cell, str) and not cell.lstrip().startswith("[")
        given = cell.splitlines() if is_text else listed(f"{place}: 'steps'", cell)
        steps = [text for step in given if (text := as_text(step).strip()) or not is_text]
        if label not in map(str, range(NONE_WRONG, len(steps))):
            raise InputError(
                f"{place}: the label {label[:40]!r} does not fit a solution of {counted(len(steps), 'step')}. "
                "Write the first wrong step's number, from 0, or -1 if none is wrong. "
                "Steps are a JSON list, or one to a line."
            )
        inputs = {name: row[name] for name in task.inputs}
        solutions.append(Solution(inputs, capped(steps), min(int(label), MOST_STEPS - 1)))
    return solutions


def label_by_completions(program: Program, row: Row, text: str, grade: Metric, completions: int) -> Solution:
    """Label the steps as Math-Shepherd does: a step is good if any completion from it reaches the right answer.

    Every step of a right solution is good. The last step of a wrong solution is wrong.
    """
    inputs, steps = program.spec.inputs_of(row), split_steps(text)
    if grade(row, text).passed:
        return Solution(inputs, steps, NONE_WRONG)
    drafter = program.drafter if isinstance(program.drafter, Drafter) else Drafter(program.spec, program.lm)

    def ends_right(begun: str, sample: int) -> bool:
        try:
            rest = drafter(inputs, sample, hint=f"Go on from these first steps:\n{begun}")
        except BadReplyError:
            return False
        return grade(row, f"{begun}\n{rest}").passed

    for index in range(len(steps) - 1):
        begun = "\n".join(steps[: index + 1])
        if not any(ends_right(begun, sample) for sample in range(1, completions + 1)):
            return Solution(inputs, steps, index)
    return Solution(inputs, steps, len(steps) - 1)
