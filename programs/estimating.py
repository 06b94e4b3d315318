"""The base class of the methods that can use `p_correct` as their reward.

Until a compile has fitted its `weights`, each method ranks and stops as its paper does, and `reward` gives `None`.
"""

from typing import Any

from redraft.core.finding import AGREEMENT, LIKELIHOOD, Finding
from redraft.core.trajectory import StopReason
from redraft.programs.estimate import agreement, p_correct
from redraft.programs.policy import WRITERS
from redraft.programs.program import Program
from redraft.programs.settings import MOST_FIXES, EstimateSettings
from redraft.programs.steps.select import finalists, review_total
from redraft.programs.tree import Tree


class EstimatingProgram(Program):
    settings_type = EstimateSettings
    settings: EstimateSettings

    def add(self, tree: Tree, text: str, parent: int | None = None, **fields: Any) -> int:
        """Add a model's text and the fixes that reviewers propose for it. Return the index of the best of them."""
        start = tree.add(text, parent, **fields)
        try_fixes(tree, start, may_repeat=True)
        return max(range(start, len(tree.attempts)), key=lambda index: self.rank(tree, index))

    def reward(self, tree: Tree, index: int) -> float | None:
        """Return the attempt's `p_correct`, which changes as other attempts agree or disagree with it."""
        return p_correct(self.settings.weights, tree, index) if self.settings.weights else None

    def rank(self, tree: Tree, index: int) -> tuple[float, ...]:
        """Return the key that attempts are sorted by: the checks, then `p_correct` or else the other findings."""
        attempt, reward = tree[index], self.reward(tree, index)
        return attempt.check_value, *((review_total(attempt), attempt.rating or 0.0) if reward is None else (reward,))

    def settled(self, tree: Tree) -> StopReason | None:
        """Return why no further attempt is needed: the best is likely enough to be right, or else passes the checks."""
        if not tree.attempts or tree[best := self.pick(tree)].failed:
            return None
        if threshold := self.settings.threshold:
            return "confident" if (self.reward(tree, best) or 0) >= threshold else None
        return "checks_passed" if self.spec.checks else None

    def pick(self, tree: Tree) -> int:
        """Return the attempt with the highest `p_correct` among those that check best. The earliest wins a tie."""
        if not self.settings.weights:
            return self.pick_without_estimate(tree)
        return max(finalists(tree.attempts), key=lambda index: self.rank(tree, index))

    def pick_without_estimate(self, tree: Tree) -> int:
        return super().pick(tree)

    def make_attempts(self, tree: Tree) -> StopReason:
        reason = super().make_attempts(tree)
        for index in range(len(tree.attempts)) if self.settings.weights else ():
            finding = Finding(source=AGREEMENT, value=agreement(tree, index))
            tree.record(index, finding, p_correct=self.reward(tree, index))
        return reason

    def apply_settings(self) -> None:
        self.reviewers = self.settings.trained if self.settings.rounds else ()
        for name, step in self.prompts.items():
            step.rates_itself = name in WRITERS and LIKELIHOOD in self.settings.weights


def try_fixes(tree: Tree, start: int, *, may_repeat: bool = False) -> None:
    """Add each new text that a finding proposes as an attempt. A fix may itself be fixed by another reviewer.

    With `may_repeat`, a fix may equal an attempt before `start`, so that each of the model's texts has its own.
    """
    index, sources = start, set[str]()
    while index <= tree.last:
        for finding in tree[index].findings:
            may_fix = finding.source not in sources and len(sources) < MOST_FIXES
            known = (attempt.text for attempt in tree.attempts[start if may_repeat else 0 :])
            if may_fix and finding.fix and finding.fix not in known:
                sources.add(finding.source)
                tree.add(finding.fix, index, fixed_by=finding.source)
        index += 1
