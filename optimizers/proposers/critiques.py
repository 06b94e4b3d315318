"""The ways to propose a critique of a faulty train draft.

An untuned small critic approves nearly everything, so its own critiques alone would leave nothing to learn from.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from redraft.core.critique import Critique
from redraft.core.text import as_text
from redraft.core.value import Row
from redraft.core.words import contains
from redraft.metrics.answers import normal_text
from redraft.metrics.numbers import last_number, numbers_in
from redraft.models.connect import Model, as_metered
from redraft.optimizers.cases import Case
from redraft.optimizers.proposers.labels import Labels
from redraft.programs.program import Program
from redraft.programs.steps.critics import with_check_results

Proposer = Callable[[Case], Critique | None]
# The proposers that need no model call.
FREE = ("label", "metric")


def proposers(labels: Labels, program: Program, teacher: Model | None, seed: int) -> dict[str, Proposer]:
    def hint(case: Case) -> str:
        label = labels.as_output(case.row)
        shown = f"The right answer is {label}. Say where the draft goes wrong, and do not give that answer."
        return case.score.feedback or (shown if label else "The draft is not good enough.")

    by_name: dict[str, Proposer] = {
        "label": lambda case: revise(labels.difference(case)),
        "metric": lambda case: revise(case.score.feedback),
        "hinted": lambda case: program.critic(case.inputs, with_check_results(case.draft), hint=hint(case)),
        "critic": lambda case: program.critic(case.inputs, with_check_results(case.draft)),
        "sampled": lambda case: program.critic(case.inputs, with_check_results(case.draft), sample=1 + seed),
    }
    if teacher:
        taught = program.critic.deepcopy()
        taught.model, taught.predict.lm = as_metered(teacher), None
        by_name["teacher"] = lambda case: taught(case.inputs, with_check_results(case.draft), hint=hint(case))
    return {name: one for name, one in by_name.items() if program.critic.writes_feedback or name not in FREE}


def revise(feedback: str) -> Critique | None:
    return Critique(verdict="revise", feedback=feedback.strip()) if feedback.strip() else None


def users_critiques(
    program: Program, rows: Sequence[Row], written: Sequence[Mapping[str, Any]]
) -> list[tuple[Row, str, Critique]]:
    """Return (train row, draft, critique) for each of the user's critiques whose input is a train row."""
    spec = program.spec
    by_input = {spec.describe(row): row for row in rows} if written else {}
    return [
        (by_input[key], str(entry["draft"]), Critique.read(str(entry["critique"]), spec.rubric))
        for entry in written
        if (key := spec.describe(entry)) in by_input
    ]


def gives_label(feedback: str, labels: Iterable[Any], seen: str) -> bool:
    """Whether the feedback reveals a label: it names one that the critic has not `seen`, or states it as the answer.

    If a label is a list, each of its items counts as a label too.
    """
    said, seen = normal_text(feedback), normal_text(seen)
    answers = [part for label in labels for part in ([label, *label] if isinstance(label, list | tuple) else [label])]
    for label in filter(None, (normal_text(as_text(answer)) for answer in answers)):
        # A worked solution ends in its answer, as "#### 18".
        answer = label.rpartition("####")[2].strip()
        number = last_number(answer) if re.fullmatch(r"[-$\d,.]+", answer) else None
        if number is not None:
            named, known = number in numbers_in(said), number in numbers_in(seen)
            answer = f"{number:g}"
        else:
            named, known = contains(said, answer), contains(seen, answer)
        stated = re.search(
            rf"(?:answer is|should be|expected|label is|correct \w+ is|answer:)\W+{re.escape(answer)}(?!\w)", said
        )
        if named and (not known or stated):
            return True
    return False
