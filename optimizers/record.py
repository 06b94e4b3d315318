"""Recording a row's attempts once, so that every policy can then be replayed on them with no model call.

Each repair is run from the row's draft, by the real loop. Samples are numbered within their repair, so a recorded
attempt is the one that a live run would make in any schedule that `policies.py` proposes.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from redraft.core.attempt import Attempt
from redraft.core.finding import ESCALATE
from redraft.core.value import Row
from redraft.evaluation.report import RowResult
from redraft.evaluation.runner import Metric
from redraft.models.meter import Meter, metering
from redraft.programs.estimating import try_fixes
from redraft.programs.reviewers.free import Reviewer
from redraft.programs.self_refine import SelfRefine
from redraft.programs.steps.writers import Written
from redraft.programs.tree import Tree


class Take(NamedTuple):
    """What one draft or repair gave: the model's attempt followed by any fixes of it, or nothing for a bad reply."""

    attempts: Sequence[Attempt]
    answers: Sequence[object]
    scores: Sequence[float]
    calls: int
    cost: int
    similarity: float = 0.0


class Line(NamedTuple):
    """How many times to run a repair: at least `always`, and up to `while_faulted` for as long as a fault is found."""

    while_faulted: int
    always: int = 0


# A row's takes, by the name of the repair, in the order that they were made. The first draft's name is "draft".
Recording = dict[str, list[Take]]


def cost_of(work: Meter | RowResult, in_dollars: bool) -> int:
    """Return the cost that the search weighs: millionths of a dollar with a warm prompt cache, or else tokens."""
    return round(1e6 * (work.warm_cost or work.usage.cost)) if in_dollars else work.usage.tokens


def record(loop: SelfRefine, row: Row, grade: Metric, lines: Mapping[str, Line], in_dollars: bool = False) -> Recording:
    """Draft a row, and run each repair from that draft. The loop must have these repairs, and must ask no critic."""

    def take(tree: Tree, repair: str) -> Take:
        start = len(tree.attempts)
        with metering() as meter:
            loop.review(tree, loop.refine(tree, repair) if repair != "draft" else loop.write(tree, repair))
        return _take(tree, start, row, grade)._replace(calls=meter.usage.calls, cost=cost_of(meter, in_dollars))

    def is_faulted(tree: Tree) -> bool:
        return tree.lost_last_round or bool(tree[loop.policy.current(tree)].feedback)

    drafted = Tree(loop.spec, loop.spec.inputs_of(row), loop.reviewers)
    recording = {"draft": [take(drafted, "draft")]}
    # After an unusable draft, the loop samples until it has a text, and the other repairs start from that text.
    for repair, line in sorted(lines.items(), key=lambda item: item[0] != "resample"):
        tree, takes = drafted.up_to(drafted.last), recording.setdefault(repair, [])
        has_fault = is_faulted(tree)
        can_run = tree.attempts or repair in ("resample", ESCALATE)
        # The sample that stands in for an unusable draft is not one of the second opinions.
        always = max(line.always, line.while_faulted * (line.always > 0 and not tree.attempts))
        while can_run and len(takes) < max(always, line.while_faulted * has_fault):
            takes.append(take(tree, repair))
            has_fault = has_fault and is_faulted(tree)
            drafted = drafted if drafted.attempts else tree.up_to(tree.last)
    return recording


def with_reviewers(
    recording: Recording, loop: SelfRefine, reviewers: Sequence[Reviewer], row: Row, grade: Metric
) -> Recording:
    """Return the recording as it would be with more free reviewers, whose findings and fixes take no model call."""

    def reviewed(take: Take) -> Take:
        if not take.attempts:
            return take
        tree, attempt = Tree(loop.spec, loop.spec.inputs_of(row), (*loop.reviewers, *reviewers)), take.attempts[0]
        try_fixes(tree, tree.add(Written(attempt.text).having(confidence=attempt.confidence)))
        return _take(tree, 0, row, grade)._replace(calls=take.calls, cost=take.cost)

    return {repair: [reviewed(take) for take in takes] for repair, takes in recording.items()}


def _take(tree: Tree, start: int, row: Row, grade: Metric) -> Take:
    attempts = tree.attempts[start:]
    scores = [
        grade(row, Written(attempt.text).having(fields=fields | tree.spec.fields(attempt.text))).value
        for attempt, fields in zip(attempts, tree.other_fields[start:], strict=True)
    ]
    return Take(attempts, tree.answers[start:], scores, 0, 0, tree.similarity)
