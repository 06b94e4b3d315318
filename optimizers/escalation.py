"""`--escalate`: tune on the cheap model, then find the rows on which a strong one must be asked.

The strong model drafts each dev row once, with the tuned prompt. Every policy is then scored by replay.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import fmean, median
from typing import Any, NamedTuple

import numpy as np

from redraft.core.errors import InputError
from redraft.core.finding import ESCALATE
from redraft.core.usage import Amount
from redraft.core.value import Row
from redraft.evaluation.heldout import STRONG_ALONE
from redraft.evaluation.report import Report, comparable_costs, in_dollars
from redraft.models.metered import MeteredLM
from redraft.optimizers.candidates import Candidate
from redraft.optimizers.choose import Results, mean, mean_gain, paired
from redraft.optimizers.compare import report_choice
from redraft.optimizers.critic import can_drop_critic
from redraft.optimizers.critique import CritiqueOptimizer
from redraft.optimizers.plan import Plan
from redraft.optimizers.policies import ANY, FEWEST_ROWS_TO_FIT, OTHER_DRAFTERS, Option, Situation
from redraft.optimizers.proposers.labels import Labels
from redraft.optimizers.record import Recording, with_reviewers
from redraft.optimizers.repairs import finds_faults, has_open_policy, record_dev_rows
from redraft.optimizers.replay import FOLDS, fit_weights, observations, replay, states
from redraft.optimizers.trials import Trials
from redraft.programs.estimate import p_correct
from redraft.programs.program import Program
from redraft.programs.reviewers.trained import TrainedReviewer
from redraft.programs.runnable import Runnable
from redraft.programs.self_refine import SelfRefine
from redraft.programs.steps.escalate import on_model

# A policy is about as good as the strong model alone if its `shortfall` is at most this.
TOLERANCE = 0.01
# A cap on money is planned for as if this share of the calls also went to the strong model.
STRONG_SHARE = 1 / 3
# The thresholds lie between these quantiles of the cheap attempts' `p_correct`.
QUANTILES = np.linspace(0, 1, 21)


class Route(NamedTuple):
    """A candidate, with the share of dev rows on which it asks the strong model."""

    candidate: Candidate
    escalated: float


class EscalationOptimizer(CritiqueOptimizer):
    """Chooses the cheapest policy that is about as good as `strong` alone. None of them asks a critic."""

    def __init__(self, metric: Callable[..., Any], *, strong: MeteredLM, **options: Any) -> None:
        super().__init__(metric, **options)
        self.strong = strong

    def stages(self, student: Program) -> list[str]:
        kept = ("rules", "drafters", "repairs")
        return [*(stage for stage in super().stages(student) if stage in kept), "escalation"]

    def plan(self, student: Runnable, calls: float, train_rows: int, dev_rows: int) -> Plan:
        """Return the plan, or raise `InputError` if escalation can't be fitted for this program on these rows."""
        if not (isinstance(student, SelfRefine) and has_open_policy(student) and can_drop_critic(student)):
            raise InputError(
                "--escalate chooses the repairs of one self-refine loop. It can't be used with a pipeline, "
                "another method, a critic of your own, or the settings repair, start_over and pick=pairwise."
            )
        if not student.rounds:
            raise InputError("--escalate needs a round in which to ask the stronger model. Allow one.")
        if student.spec.start:
            raise InputError(f"--escalate drafts again, and this task starts from its input {student.spec.start!r}.")
        if (self.strong.name, self.strong.kwargs) == (student.lm.name, student.lm.kwargs):
            raise InputError(f"--escalate names {self.strong.name}, which already writes the drafts.")
        plan = super().plan(student, calls, train_rows, dev_rows)
        if plan.dev_rows < FEWEST_ROWS_TO_FIT:
            cause = f"there are {dev_rows}" if dev_rows < FEWEST_ROWS_TO_FIT else f"the cap covers {plan.dev_rows}"
            raise InputError(f"--escalate needs {FEWEST_ROWS_TO_FIT} dev rows to fit p_correct, and {cause}.")
        return plan

    def typical_call(self, student: Runnable, train: Sequence[Row], judge_calls: int) -> Amount:
        usual = super().typical_call(student, train, judge_calls)
        strong = super().typical_call(self.alone(student), train, judge_calls)
        return usual._replace(cost=usual.cost + STRONG_SHARE * strong.cost)

    def alone(self, program: Runnable) -> Any:
        """Return a program that only drafts, with this program's prompt, on the strong model."""
        alone = program.with_settings(rounds=0)
        alone.drafter = on_model(alone.drafter, self.strong)
        return alone

    def search_for(self, student: Program, trials: Trials) -> Candidate:
        # This comes first, since the programs' prices decide the unit of every cost in the table.
        student.step_models[ESCALATE], trials.programs[STRONG_ALONE] = self.strong, self.alone(student)
        labels = Labels(student.spec, self.label, trials.grade)
        drafter = self.keep(self._teach_drafter(student, trials, labels))
        reviewers = self._train_reviewers(student, trials, labels)
        cheap = self.keep(self._choose_policy(student, trials, drafter, reviewers, estimate={}).candidate)
        trials.begin("escalation", "Asking the strong model on dev rows")
        strong = replace(drafter, name=STRONG_ALONE, base=STRONG_ALONE)
        rows = sorted(trials.evaluate(strong, sorted(trials.table[drafter])))
        if not (routes := list(_routes(trials, drafter, student.rounds, reviewers, rows))):
            trials.notes.append("Too few dev rows were finished to fit p_correct, so the variant never escalates.")
            return cheap
        return _choose_route(trials, routes, drafter, cheap, strong)


def _routes(
    trials: Trials, drafter: Candidate, rounds: int, reviewers: Sequence[TrainedReviewer], rows: Sequence[int]
) -> Iterator[Route]:
    """Yield the policies that end in the strong model: at once, after a second cheap draft, or after a rewrite."""
    base = drafter.but("", rounds=rounds, ask_critic=False, review_passing=False, weights={}, trained=())
    second = OTHER_DRAFTERS[0] if OTHER_DRAFTERS[0] in base.prompts else "resample"
    situation = Situation(rounds, finds_faults(trials.program(base)), second_opinions=(second, ESCALATE)[-rounds:])
    loop = trials.program(base.but("", repair=tuple(situation.lines())))
    assert isinstance(loop, SelfRefine)
    plain = record_dev_rows(trials, loop, rows, situation)
    if len(plain) < FEWEST_ROWS_TO_FIT:
        return
    schedules: dict[str, tuple[str, ...]] = {"escalation": (ESCALATE,)}
    if rounds > 1:
        schedules["a second draft, then escalation"] = (second, ESCALATE)
        schedules |= {"a rewrite, then escalation": ("rewrite", ESCALATE)} if situation.finds_faults else {}
    for trained in [(), tuple(reviewers)][: 1 + bool(reviewers)]:
        recordings = {
            row: with_reviewers(recording, loop, trained, trials.dev[row], trials.grade) if trained else recording
            for row, recording in plain.items()
        }
        for name, repairs in schedules.items():
            # A rewrite is recorded only for a draft that the task faults, and a trained reviewer may fault any other.
            if trained and "rewrite" in repairs:
                continue
            settings = Option(name, repairs, stop_probability=1.0).settings({"bias": 0.0})
            name = "trained reviewers, " * bool(trained) + name
            yield from _at_each_threshold(trials, base.but(name, prompts=None, **settings, trained=trained), recordings)


def _at_each_threshold(trials: Trials, always: Candidate, recordings: dict[int, Recording]) -> Iterator[Route]:
    """Fit `p_correct` for a candidate that always escalates, and yield it with thresholds between its quantiles.

    The results go into the table. Each row is scored with weights that were fitted on the other folds.
    """
    loop = trials.program(always)
    assert isinstance(loop, SelfRefine)
    seen = {row: observations(loop.policy, recording) for row, recording in recordings.items()}
    weights = fit_weights(list(seen.values()))
    folds = [fit_weights([seen[row] for row in seen if row % FOLDS != fold]) for fold in range(FOLDS)]
    policy = replace(loop.policy, weights=weights)
    estimates = [
        p_correct(weights, state.history, policy.pick(state.history))
        for recording in recordings.values()
        for state in states(policy, recording)
        if state.scores and ESCALATE not in state.history.rounds
    ]
    levels = sorted({0.0, 1.0, *np.quantile(estimates or [0.0], QUANTILES, method="nearest").tolist()})
    for threshold in sorted({max(ANY, round(fmean(pair), 3)) for pair in pairwise(levels)} | {1.0}):
        name = f"{always.name} if p_correct is under {threshold}"
        candidate, asked = always.but(name, weights=weights, stop_probability=threshold), []
        for row, recording in recordings.items():
            policy = replace(loop.policy, weights=folds[row % FOLDS], stop_probability=threshold)
            trials.table[candidate][row] = replay(policy, recording)
            asked.append(any(ESCALATE in state.history.rounds for state in states(policy, recording)))
        yield Route(candidate, fmean(asked))


def _choose_route(
    trials: Trials, routes: Sequence[Route], drafter: Candidate, cheap: Candidate, strong: Candidate
) -> Candidate:
    """Return the cheapest route that is about as good as both `strong` and `cheap`, or else the best one.

    `cheap` is the search's choice without the strong model, so that allowing escalation does not lower the score.
    """
    rows = [trials.dev[row] for row in trials.table[routes[-1].candidate]]
    cheap_draft, strong_draft = _draft_costs(trials, [drafter, strong], rows)
    draft_tokens, strong_tokens = (mean(trials.table[candidate]).cost for candidate in (drafter, strong))

    def cost(route: Route) -> tuple[float, float]:
        """The table has tokens unless both models are priced, so convert each model's part at its own rate."""
        tokens = mean(trials.table[route.candidate]).cost
        cheap_drafts = (tokens - route.escalated * strong_tokens) / max(1, draft_tokens)
        return round(cheap_drafts * cheap_draft + route.escalated * strong_draft, 9), tokens

    def rank(route: Route) -> tuple[float, tuple[float, float], float]:
        own = trials.table[route.candidate]
        lost = max(TOLERANCE, shortfall(own, trials.table[strong]), -mean_gain(own, trials.table[cheap]))
        return round(lost, 9), cost(route), -mean(own).score

    routes = [*(Route(own, 0.0) for own in (drafter, cheap) if trials.table[own]), *routes]
    chosen, *others = sorted(routes, key=rank)
    if cost(chosen)[0] >= strong_draft and chosen.escalated:
        trials.notes.append("On dev, escalating costs more than the strong model alone. Compile with it as --model.")
    if not chosen.escalated:
        trials.notes.append("On dev, the strong model was needed on no row.")
    # The report lists the cheaper routes that nothing beats at their cost.
    front = [chosen]
    for route in others:
        front += [route] if cost(route) < cost(front[-1]) else []
    report_choice(trials, "final", strong, [route.candidate for route in front], chosen.candidate)
    return chosen.candidate


def shortfall(own: Results, strong: Results) -> float:
    """Return how far a policy scores below the strong model, plus one standard error.

    Of many thresholds, the cheapest one that draws level on dev has usually been lucky, and falls behind on new rows.
    """
    losses = [theirs.score - mine.score for mine, theirs in zip(*paired(own, strong), strict=True)]
    return (sum(losses) + math.hypot(*losses)) / max(1, len(losses))


def _draft_costs(trials: Trials, drafters: Sequence[Candidate], rows: Sequence[Row]) -> list[float]:
    """Return each drafter's dollars for a row. If a price is unknown or both are free, return its median seconds."""
    reports = [Report(name="", rows=tuple(trials.run(trials.program(drafter), rows))) for drafter in drafters]
    if in_dollars(reports):
        return comparable_costs(reports)
    return [median(row.seconds or 0.0 for row in report.rows) for report in reports]
