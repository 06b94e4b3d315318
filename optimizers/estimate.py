"""Fitting `p_correct` for a method other than plain Self-Refine, whose own is fitted with its policy.

It is fitted on each dev row's draft and first samples, which the methods ask for again and then get at no cost.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean, pvariance

from scipy.special import expit

from redraft.core.finding import CRITIC
from redraft.core.value import Row
from redraft.optimizers.candidates import Candidate
from redraft.optimizers.loop import loop_of
from redraft.optimizers.policies import FEWEST_ROWS_TO_FIT, THRESHOLDS, Situation
from redraft.optimizers.record import with_reviewers
from redraft.optimizers.repairs import record_dev_rows
from redraft.optimizers.replay import FOLDS, PRIOR_WEIGHTS, fit_weights, observations
from redraft.optimizers.trials import Trials
from redraft.programs.program import Program
from redraft.programs.reviewers.trained import TrainedReviewer
from redraft.programs.self_refine import SelfRefine
from redraft.programs.settings import EstimateSettings
from redraft.programs.steps.critics import Critic

SAMPLING = "sampling"
SAMPLES = 2
# The share of a constant guess's squared error that the estimate must remove, on rows that it was not fitted on.
LEAST_SKILL = 0.05

Observations = Sequence[tuple[Mapping[str, float], float]]


def can_use_estimate(program: Program) -> bool:
    """Whether the method would be given a `p_correct`."""
    is_open = isinstance(program.settings, EstimateSettings) and not program.settings.names_a_reward
    return is_open and type(program) is not SelfRefine and program.rounds > 0


def fit_estimate(trials: Trials, student: Program, drafter: Candidate, trained: Sequence[TrainedReviewer]) -> Row:
    """Return `trained` and `weights` as settings, or nothing if the estimate does not tell right from wrong."""
    if trials.plan.dev_rows < FEWEST_ROWS_TO_FIT:
        return {}
    trials.programs[SAMPLING] = loop_of(student)
    settings = {"rounds": SAMPLES, "repair": ("resample",), "ask_critic": False, "review_passing": False}
    # With these weights no attempt reaches the threshold, so the policy makes every recorded one.
    settings |= {"weights": {"bias": 0.0}, "stop_probability": 1.0}
    loop = trials.program(replace(drafter, base=SAMPLING, settings=settings))
    assert isinstance(loop, SelfRefine)
    recordings = record_dev_rows(trials, loop, trials.planned_rows, Situation(0, False, False, ("resample",) * SAMPLES))
    rows = [
        observations(loop.policy, with_reviewers(recording, loop, trained, trials.dev[row], trials.grade))
        for row, recording in recordings.items()
    ]
    if len(rows := list(filter(None, rows))) < FEWEST_ROWS_TO_FIT or skill(rows) < LEAST_SKILL:
        trials.notes.append(
            "p_correct did not tell right from wrong on the dev rows, so the method ranks its attempts in its own way."
        )
        return {}
    return {"trained": tuple(trained), "weights": fit_weights(rows)}


def with_estimate(candidate: Candidate, method: Program, estimate: Row) -> Candidate:
    """Return the candidate with a fitted estimate, and with whatever else the method needs to act on it."""
    if not (estimate and can_use_estimate(method)):
        return candidate
    assert isinstance(method.settings, EstimateSettings)
    # The fit saw no critic. A loop's critic gives a verdict on each draft, and that gets its prior weight.
    has_verdicts = (
        isinstance(method, SelfRefine) and isinstance(method.critic, Critic) and method.critic.writes_feedback
    )
    weights = estimate["weights"] | ({CRITIC: PRIOR_WEIGHTS[CRITIC]} if has_verdicts else {})
    settings = estimate | {"weights": weights} | method.settings.to_stop_at(THRESHOLDS[0])
    return candidate.but(candidate.name, **settings)


def skill(rows: Sequence[Observations]) -> float:
    """Return the Brier skill score of `p_correct`, with each row predicted from the other folds."""
    folds = [fit_weights([row for n, row in enumerate(rows) if n % FOLDS != fold]) for fold in range(FOLDS)]
    errors = [
        (expit(sum(folds[n % FOLDS].get(name, 0.0) * value for name, value in features.items())) - score) ** 2
        for n, row in enumerate(rows)
        for features, score in row
    ]
    variance = pvariance([score for row in rows for _, score in row])
    return 1 - fmean(errors) / variance if variance else 0.0
