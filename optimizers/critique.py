"""The critique optimizer: one search over the whole refiner, with a critic taught by the critiques that helped.

DSPy's optimizers score a whole run, so any critique from a run that ended well can become an example. Here a
critique becomes an example only if it measurably improved the answer.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from redraft.core.finding import CRITIC
from redraft.core.value import Row
from redraft.optimizers.candidates import Candidate
from redraft.optimizers.choose import SOME_EVIDENCE, STRONG_EVIDENCE
from redraft.optimizers.compare import best_depth, decide, settle
from redraft.optimizers.comparer import ComparerSearch
from redraft.optimizers.critic import NO_CRITIC, CriticSearch, can_drop_critic
from redraft.optimizers.drafter import DrafterSearch, draft_dev_rows
from redraft.optimizers.estimate import can_use_estimate, fit_estimate, with_estimate
from redraft.optimizers.labels import train_reviewers
from redraft.optimizers.optimizer import Optimizer
from redraft.optimizers.proposers.comments import Comment
from redraft.optimizers.proposers.labels import Labels
from redraft.optimizers.repairs import ChosenPolicy, choose_repairs, finds_faults, has_open_policy
from redraft.optimizers.replay import PRIOR_WEIGHTS
from redraft.optimizers.trials import Trials
from redraft.programs.program import Program
from redraft.programs.reviewers.trained import TrainedReviewer

CALIBRATION_ROWS = 16
# The most labels that reviewers are trained on.
MOST_LABELS = 5000


class CritiqueOptimizer(Optimizer):
    """Tunes a program, or each program inside a DSPy module, against a metric.

    `critiques` are your own: train inputs, each with a `draft` and a `critique`. They are kept only if they help.
    The other arguments are those of `Optimizer`.
    """

    name = "critique"

    def __init__(
        self, metric: Callable[..., Any], *, critiques: Sequence[Mapping[str, Any]] = (), **options: Any
    ) -> None:
        super().__init__(metric, **options)
        self.critiques = critiques
        # People's comments from the task's ratings. A compile sets them.
        self.comments: Sequence[Comment] = ()

    def search_for(self, student: Program, trials: Trials) -> Candidate:
        labels = Labels(student.spec, self.label, trials.grade)
        drafter = self.keep(self._teach_drafter(student, trials, labels))
        if not student.rounds:
            return drafter
        reviewers = self._train_reviewers(student, trials, labels)
        estimate = self._fit_estimate(student, trials, drafter, reviewers)
        repairs = self._choose_policy(student, trials, drafter, reviewers, estimate)
        self.keep(repairs.candidate)
        policy = self.keep(self._teach_comparer(trials, labels, repairs))
        critic = self._teach_critic(student, trials, labels, drafter)
        return self._add_critic_if_it_pays(student, trials, policy, critic and with_estimate(critic, student, estimate))

    def stages(self, student: Program) -> list[str]:
        tune, loops = self.steps_to_tune(student), student.rounds > 0
        needed = {
            "rules": "draft" in tune,
            "drafters": "draft" in tune,
            "estimate": can_use_estimate(student),
            "repairs": loops and can_drop_critic(student) and (finds_faults(student) or "draft" in tune),
            "comparisons": loops and has_open_policy(student) and {"draft", "critique"} <= set(tune),
            "critiques": loops and bool({"critique", "refine"} & set(tune)),
            "critics": loops and student.critic is not None,
            "depth": loops,
        }
        return [stage for stage, is_needed in needed.items() if is_needed]

    def _teach_drafter(self, student: Program, trials: Trials, labels: Labels) -> Candidate:
        """Return the drafter that every later candidate uses, so that all later comparisons are paired."""
        plain = self.keep(Candidate("the untuned draft", {"rounds": 0}))
        if "draft" not in self.tune:
            draft_dev_rows(trials, plain)
            return plain
        return DrafterSearch(trials, student, labels, self.allowance("draft"), self.teacher).teach(plain)

    def _train_reviewers(self, student: Program, trials: Trials, labels: Labels) -> list[TrainedReviewer]:
        """Train small statistical reviewers on the train labels. That takes no model call."""
        may_learn = "critique" in self.tune or (student.critic is None and "draft" in self.tune)
        if not ((has_open_policy(student) or can_use_estimate(student)) and may_learn and self.demos != 0):
            return []
        trials.announce("Training reviewers on the labels")
        return train_reviewers(labels.as_examples(trials.train[:MOST_LABELS], may_score=trials.typical_call.calls == 1))

    def _fit_estimate(
        self, student: Program, trials: Trials, drafter: Candidate, reviewers: Sequence[TrainedReviewer]
    ) -> Row:
        """Return the settings of a `p_correct` for another method. Plain Self-Refine's is fitted with its policy."""
        if not can_use_estimate(student):
            return {}
        trials.begin("estimate", "Fitting p_correct on dev rows")
        return fit_estimate(trials, student, drafter, reviewers)

    def _choose_policy(
        self, student: Program, trials: Trials, drafter: Candidate, reviewers: Sequence[TrainedReviewer], estimate: Row
    ) -> ChosenPolicy:
        """Return the best loop that asks no critic. Where no such loop can do anything, that is the drafter alone."""
        if not can_drop_critic(student):
            return ChosenPolicy(drafter)
        if has_open_policy(student):
            return choose_repairs(trials, drafter, student.rounds, reviewers, may_draft_again="draft" in self.tune)
        trials.begin("repairs", "Running the loop with no critic on dev rows")
        plain = with_estimate(drafter.but("no critic", rounds=1, **NO_CRITIC), student, estimate)
        if (loop := best_depth(trials, plain, student.rounds)) is None:
            return ChosenPolicy(drafter)
        default, other = (loop, drafter) if finds_faults(student) else (drafter, loop)
        return ChosenPolicy(decide(trials, "repair", default, [other]))

    def _teach_comparer(self, trials: Trials, labels: Labels, chosen: ChosenPolicy) -> Candidate:
        """Return the policy, or a loop in which a critic chooses between the best two answers if that is better."""
        policy, ranking, pairs = chosen
        if ranking is None or "comparisons" not in trials.plan.calls:
            return policy
        comparing = ComparerSearch(trials, ranking, pairs, labels, self.allowance("critique"), self.teacher).teach()
        if comparing is None or ranking is policy:
            return comparing or policy
        return decide(trials, "repair", policy, [comparing])

    def _teach_critic(self, student: Program, trials: Trials, labels: Labels, drafter: Candidate) -> Candidate | None:
        """Return the user's method with the best critic, or `None` if the method does better with no critic."""
        if student.critic is None:
            return drafter.but(student.name, rounds=student.rounds)
        allowances = {step: self.allowance(step) for step in ("critique", "refine")}
        search = CriticSearch(
            trials, student, labels, self.tune, allowances, self.teacher, self.seed, self.critiques, self.comments
        )
        try:
            return search.teach(drafter)
        finally:
            self.pool = search.pool

    def _add_critic_if_it_pays(
        self, student: Program, trials: Trials, policy: Candidate, critic: Candidate | None
    ) -> Candidate:
        """Choose the critic's number of rounds, and keep the critic only if it clearly beats the policy without one."""
        trials.begin("depth", "Choosing the number of rounds on dev rows")
        if critic:
            critic = best_depth(trials, calibrated(trials, _with_reviewers_of(policy, critic)), student.rounds)
        if critic is None:
            return decide(trials, "final", policy, [])
        if can_drop_critic(student):
            # A model that has shown that it follows rules can also check a draft against them.
            evidence = SOME_EVIDENCE if critic.rules else STRONG_EVIDENCE
            return settle(trials, "final", policy, trials.needing(critic, evidence))
        # The user chose this method, so it stands unless drafting alone is ahead.
        return decide(trials, "final", critic, [policy])


def _with_reviewers_of(policy: Candidate, critic: Candidate) -> Candidate:
    """Return the critic with the policy's trained reviewers. The fit saw no critic, so it gets its prior weight."""
    if not policy.settings.get("trained") or "weights" in critic.settings:
        return critic
    weights = {**policy.settings["weights"], CRITIC: PRIOR_WEIGHTS[CRITIC]}
    return critic.but(
        critic.name, prompts={**policy.prompts, **critic.prompts}, trained=policy.settings["trained"], weights=weights
    )


def calibrated(trials: Trials, candidate: Candidate) -> Candidate:
    """Return the candidate with the settings that its method measures on train inputs, if there are any."""
    method, rows = trials.program(candidate), trials.train[: int(min(CALIBRATION_ROWS, trials.calls_left / 8))]
    settings = method.calibrated([method.spec.inputs_of(row) for row in rows]).settings
    changes = {name: value for name, value in settings if value != getattr(method.settings, name)}
    return candidate.but(candidate.name, **changes)
