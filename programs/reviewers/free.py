"""The reviewers that run on every attempt: the output's type, the task's checks, and its other reviewers."""

from collections.abc import Sequence
from typing import Protocol

from redraft.core.finding import TYPE, Finding
from redraft.core.value import Row
from redraft.tasks.spec import TaskSpec


class Reviewer(Protocol):
    """Reads an output and says what it found, or returns `None` if it has no opinion."""

    def review(self, inputs: Row, output: str) -> Finding | None: ...


def free_findings(spec: TaskSpec, reviewers: Sequence[Reviewer], inputs: Row, text: str) -> list[Finding]:
    """Return what is found in a text. The user's own functions are only given an output of the right type."""
    if faults := spec.parse(text)[1]:
        findings = [Finding(source=TYPE, value=0, message=faults, weight=1)]
        # No check can read such a text, so it is not known to keep any that is required.
        required = [check for check in spec.running_checks if check.required]
        findings += [Finding(source=check.source, value=0, weight=check.weight, required=True) for check in required]
    else:
        findings = [check.as_check(inputs, text) for check in spec.running_checks]
        # Where the checks are not the feedback, passing a required one must not count as approval.
        findings = [finding for finding in findings if spec.checks or not finding.passed]
        findings += [finding for reviewer in spec.reviewers for finding in reviewer.findings(inputs, text)]
    return findings + [finding for reviewer in reviewers if (finding := reviewer.review(inputs, text))]
