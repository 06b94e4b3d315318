"""Where critiques of a faulty train draft come from.

An untuned small critic approves nearly everything, so its own samples alone would give an empty pool.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from redraft.core.critique import Critique
from redraft.core.score import Score
from redraft.core.trajectory import Attempt
from redraft.core.value import Row
from redraft.metrics.answers import last_number, normal_text, numbers_in
from redraft.models.connect import Model, connect
from redraft.programs.program import Program


class Case(NamedTuple):
    """A train row with its frozen draft and the metric's score of that."""

    row: Row
    inputs: Row
    draft: Attempt
    score: Score


Proposer = Callable[[Case], Critique | None]


def proposers(program: Program, teacher: Model | None, seed: int) -> dict[str, Proposer]:
    def hint(case: Case) -> str:
        return case.score.feedback or "The draft is not good enough."

    sources: dict[str, Proposer] = {
        "metric": lambda case: revise(case.score.feedback) if case.score.feedback.strip() else None,
        "hinted": lambda case: program.critic(case.inputs, case.draft.text, hint=hint(case)),
        "critic": lambda case: program.critic(case.inputs, case.draft.text),
        "sampled": lambda case: program.critic(case.inputs, case.draft.text, sample=1 + seed),
    }
    if not program.critic.writes_feedback:
        del sources["metric"]
    if teacher:
        taught = program.critic.deepcopy()
        taught.model = connect(teacher)
        sources["teacher"] = lambda case: taught(case.inputs, case.draft.text, hint=hint(case))
    return sources


def revise(feedback: str) -> Critique:
    return Critique(verdict="revise", feedback=feedback.strip())


def users_critiques(
    program: Program, rows: Sequence[Row], written: Sequence[Mapping[str, Any]]
) -> list[tuple[Row, str, Critique]]:
    """(train row, draft, critique) for each of the user's critiques whose input is a train row."""
    describe = program.assignment.describe
    by_input = {describe(row): row for row in rows}
    return [
        (
            by_input[describe(entry)],
            str(entry["draft"]),
            Critique.read(str(entry["critique"]), program.assignment.rubric),
        )
        for entry in written
        if describe(entry) in by_input
    ]


def gives_label(feedback: str, labels: Sequence[str], seen: str) -> bool:
    """Whether the feedback names an answer that is nowhere in what the critic has `seen`, or states it as one."""
    said, seen = normal_text(feedback), normal_text(seen)
    for label in filter(None, map(normal_text, labels)):
        # A worked solution ends in its answer, as "#### 18".
        answer = label.rpartition("####")[2].strip()
        number = last_number(answer) if re.fullmatch(r"[-$\d,.]+", answer) else None
        if number is not None:
            named, known = number in numbers_in(said), number in numbers_in(seen)
            answer = f"{number:g}"
        else:
            phrase = re.compile(rf"(?<!\w){re.escape(answer)}(?!\w)")
            named, known = bool(phrase.search(said)), bool(phrase.search(seen))
        stated = re.search(
            rf"(?:answer is|should be|expected|label is|correct \w+ is|answer:)\W+{re.escape(answer)}(?!\w)", said
        )
        if named and (not known or stated):
            return True
    return False
