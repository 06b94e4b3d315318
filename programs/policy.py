"""What the loop's settings mean. `policy_for` turns them into a `Policy`, and the loop reads nothing else.

A policy is plain data, and its methods are pure functions of a `History`. So a search can replay it on recorded
attempts, and gets the decisions that a live run would make.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from redraft.core.finding import COMPARISON, CRITIC, ESCALATE, LIKELIHOOD, PREFERENCE
from redraft.core.trajectory import StopReason
from redraft.programs.estimate import log_odds, p_correct
from redraft.programs.history import History
from redraft.programs.reviewers.trained import TrainedReviewer
from redraft.programs.settings import Costs, LoopSettings
from redraft.programs.steps.select import review_total

# The first group of repairs needs feedback, and the second never reads it. Any other repair runs either way.
NEED_FEEDBACK = ("rewrite", "hint", "edits")
IGNORE_FEEDBACK = ("resample", "improve", "draft-2", "draft-3", ESCALATE)
# These give another text each time that they run, so a round that brought nothing new is worth repeating.
VARYING = ("resample", "hint", ESCALATE)
# The steps that write an output of the task.
WRITERS = ("draft", "draft-2", "draft-3", "refine")
# Two attempts are close if `p_correct` gives them log-odds that differ by less than this, which is odds of 20 to 1.
CLOSE = 3.0


@dataclass(frozen=True)
class Policy:
    """Which reviewers run and when, which repair each round makes, when the loop stops, and what it returns.

    Attributes:
        repairs: The repair of each round, in order.
        keeps_trying: Whether the planned repairs go on after a round that brought nothing new.
        starts_over: Whether a round that checked no better is followed by a new sample.
        critic_explains: Whether the critic reads an attempt that a check or a reviewer has faulted.
        critic_reviews: Whether the critic reads an attempt that nothing has faulted.
        critic_rates_last: Whether the critic reads the last attempt too, though no round is left to repair it.
        critic_compares: Whether the critic finally chooses between the best two attempts, if they are close.
        applies_edits: Whether a critique that is written as edits becomes a fix.
        reviewers_decide: Whether an attempt that the checks and free reviewers pass counts as passed.
        rank_by: What ranks the attempts that check equally well, if there are no `weights`: the setting `pick`.
        known_values, trained: The free reviewers that run after the task's own.
        rated_steps: The steps that ask the model for token probabilities.
    """

    repairs: tuple[str, ...]
    keeps_trying: bool
    starts_over: bool
    critic_explains: bool
    critic_reviews: bool
    critic_rates_last: bool
    critic_compares: bool
    applies_edits: bool
    reviewers_decide: bool
    rank_by: str
    weights: Mapping[str, float]
    stop_probability: float | None
    stop_score: float | None
    stop_confidence: float | None
    stop_approval: float | None
    stop_similarity: float
    history_tokens: int
    known_values: Mapping[str, str]
    trained: tuple[TrainedReviewer, ...] = field(repr=False)
    rated_steps: tuple[str, ...]

    def stop_reason(self, history: History) -> StopReason | None:
        """Return why the loop should stop now, or `None` if it should go on."""
        remaining = self.repairs[len(history.rounds) :]
        if history.attempts and not history.lost_last_round and (reason := self._settled(history, bool(remaining))):
            return reason
        has_another_way = remaining and (self.keeps_trying or self._may_start_over(history))
        if (stuck := self._stuck(history)) and not has_another_way:
            return stuck
        if not remaining:
            return "round_limit"
        can_go_on = self.critic_reviews or any(self.repair_for(history, repair) for repair in remaining)
        return None if can_go_on else "no_feedback"

    def repair_for(self, history: History, planned: str) -> str | None:
        """Return the repair that takes a round: the planned one, a new sample, or `None` if it has no feedback."""
        if planned == ESCALATE:
            return planned
        if not history.attempts:
            return "resample"
        is_stuck = history.lost_last_round or history.gained_nothing or history.repeated
        if is_stuck and self._may_start_over(history):
            return "resample"
        return planned if planned not in NEED_FEEDBACK or history[self.current(history)].feedback else None

    def asks_critic(self, history: History, stop_reason: StopReason | None) -> bool:
        """Whether the critic should read the current attempt, given what the free reviewers have found."""
        attempt = history[self.current(history)]
        is_faulted = any(finding.objects for finding in attempt.findings)
        if attempt.finding(CRITIC) or not (self.critic_explains if is_faulted else self.critic_reviews):
            return False
        if stop_reason:
            return self.critic_rates_last and stop_reason in ("round_limit", "unchanged")
        # The verdict on a faulted attempt is known, so the critic is only worth asking if its feedback will be read.
        return not is_faulted or self.repair_for(history, self.repairs[len(history.rounds)]) not in IGNORE_FEEDBACK

    def current(self, history: History) -> int:
        """Return the attempt to repair next: the model's latest text, or a fix of it that ranks higher.

        The weights have no say in this, so that the repairs can be recorded before any weights are fitted.
        """
        latest = range(history.written, len(history.attempts))
        return history.written if len(latest) == 1 else max(latest, key=lambda n: self.rank(history, n, fitted=False))

    def close_pair(self, history: History) -> tuple[int, int] | None:
        """Return the best attempt and the best with another answer, if both pass the checks and they are close."""
        passing = [index for index, attempt in enumerate(history.attempts) if not attempt.failed]
        best, *others = sorted(passing, key=lambda index: self.rank(history, index), reverse=True) or [0]
        second = next((index for index in others if history.answers[index] != history.answers[best]), None)
        if second is None or log_odds(self.weights, history, best) - log_odds(self.weights, history, second) >= CLOSE:
            return None
        return best, second

    def pick(self, history: History) -> int:
        """Return the attempt that is the result."""
        return max(range(len(history.attempts)), key=lambda index: self.rank(history, index))

    def rank(self, history: History, index: int, *, fitted: bool = True) -> tuple[float, ...]:
        """Return the key that attempts are sorted by: the checks, then `p_correct` or `rank_by`, then their order.

        In a tie the latest attempt wins, as in the paper. But a fix, or a text that still fails a check, wins only
        if it is strictly better than the earlier ones.
        """
        attempt = history[index]
        order = -index if attempt.failed or attempt.fixed_by else index
        merit = (p_correct(self.weights, history, index),) if self.weights and fitted else self._merit(history, index)
        return attempt.check_value, *merit, order

    def most_calls(self, costs: Costs) -> int:
        """Return the most model calls that one input can take."""
        critique = costs.critique * (self.critic_explains or self.critic_reviews)
        # A fix by the critic is checked, and then the critic reads it.
        critique += (costs.check + critique) * (self.applies_edits and critique > 0)
        comparison = 2 * (self.rank_by == "pairwise")
        rounds = sum(critique + max(1, costs.draft) + costs.checks + comparison for _ in self.repairs)
        return costs.attempt + rounds + critique * self.critic_rates_last + 2 * self.critic_compares

    def _may_start_over(self, history: History) -> bool:
        """Whether a new sample may replace a stuck attempt. It never replaces a draft that the user handed in."""
        return self.starts_over and history.given is None

    def _merit(self, history: History, index: int) -> tuple[float, ...]:
        """Return the part of an attempt's rank that `rank_by` decides."""
        attempt = history[index]
        reviews, critic = review_total(attempt), attempt.finding(CRITIC)
        is_approved = bool(critic and critic.passed and not attempt.failed)
        if self.rank_by == "pairwise":
            # The judge compares the model's texts, so a fix has the standing of the text that it corrects.
            written = max(number for number in range(index + 1) if not history[number].fixed_by)
            preference = history[written].finding(PREFERENCE)
            return -1 if preference and not preference.passed else written, reviews, is_approved
        if self.rank_by == "last":
            return reviews, is_approved
        marks = critique.rating if (critique := attempt.critique) else None
        value = attempt.confidence if self.rank_by == "likeliest" else marks
        # A fix has no token probabilities, so only the critic's approval can rank it above its draft.
        return reviews, is_approved and bool(attempt.fixed_by), -1 if value is None else value

    def _settled(self, history: History, has_rounds_left: bool) -> StopReason | None:
        """Return why no further attempt is needed, if that is so."""
        if (preference := history[history.written].finding(PREFERENCE)) and not preference.passed:
            return "not_preferred"
        if self.stop_probability is not None:
            best = self.pick(history)
            is_sure = not history[best].failed and p_correct(self.weights, history, best) >= self.stop_probability
            return "confident" if is_sure else None
        attempt = history[self.current(history)]
        if attempt.failed:
            return "score_reached" if _reaches(attempt.check_value, self.stop_score) else None
        if any(finding.objects and finding.source != CRITIC for finding in attempt.findings):
            return None
        if (finding := attempt.finding(CRITIC)) and finding.fix == attempt.text:
            return "unchanged"  # The critic objects to words that are not there.
        if critique := attempt.critique:
            if critique.approves or _exceeds(critique.p_approve, self.stop_approval):
                return "approved"
            return "score_reached" if _reaches(critique.rating, self.stop_score) else None
        awaits_critic = self.critic_reviews and has_rounds_left
        if self.reviewers_decide and not awaits_critic:
            return "checks_passed"
        return "confident" if _exceeds(attempt.confidence, self.stop_confidence) else None

    def _stuck(self, history: History) -> StopReason | None:
        """Return why the last round brought nothing new, if that is so."""
        if history.lost_last_round:
            return "bad_reply"
        if history.repeated:
            return "repeated"
        # A one-word edit that checks better is progress, however alike the texts are.
        return "unchanged" if history.gained_nothing and history.similarity >= self.stop_similarity else None


def policy_for(
    settings: LoopSettings, *, has_checks: bool, has_reviewers: bool = False, is_typed: bool = False
) -> Policy:
    """Return the policy that these settings describe, for a task with or without checks, reviewers and a type."""
    starts_over = settings.start_over and has_checks and settings.pick != "pairwise"
    # With checks, the critic explains their failures. With none, it is also the one who finds the faults.
    critic_reviews = settings.review_passing or (settings.ask_critic and not has_checks)
    # With weights, no attempt needs the critic's marks or a judge's preference.
    rank_by = "last" if settings.weights and settings.pick != "likeliest" else settings.pick
    # The reviewers in the settings only serve the repairs, so they don't run in a loop that has no rounds.
    known_values, trained = (settings.known_values, settings.trained) if settings.rounds else ({}, ())
    # With no critic, a valid output needs no new sample. But "improve" is meant for an output that has no fault.
    type_decides = is_typed and "improve" not in settings.repair
    has_reviewers = has_reviewers or type_decides or bool(known_values or trained)
    rates_writers = settings.stop_confidence or settings.pick == "likeliest" or LIKELIHOOD in settings.weights
    rates_critic = settings.stop_approval or CRITIC in settings.weights
    return Policy(
        repairs=tuple(settings.repair[number % len(settings.repair)] for number in range(settings.rounds)),
        keeps_trying=len(set(settings.repair)) > 1 or settings.repair[0] in VARYING,
        starts_over=starts_over,
        critic_explains=settings.ask_critic,
        critic_reviews=critic_reviews,
        critic_rates_last=rank_by == "best" and settings.rounds > 0,
        critic_compares=COMPARISON in settings.weights and settings.rounds > 0,
        applies_edits=settings.apply_edits,
        reviewers_decide=has_checks or (has_reviewers and not critic_reviews),
        rank_by=rank_by,
        weights=settings.weights,
        stop_probability=settings.threshold,
        stop_score=settings.stop_score,
        stop_confidence=settings.stop_confidence,
        stop_approval=settings.stop_approval,
        stop_similarity=settings.stop_similarity,
        history_tokens=settings.history_tokens,
        known_values=known_values,
        trained=trained,
        rated_steps=(WRITERS if rates_writers else ()) + (("critique",) if rates_critic else ()),
    )


def _exceeds(value: float | None, threshold: float | None) -> bool:
    return value is not None and threshold is not None and value > threshold


def _reaches(value: float | None, threshold: float | None) -> bool:
    return value is not None and threshold is not None and value >= threshold
