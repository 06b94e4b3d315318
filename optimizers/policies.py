"""The policies that a search tries on recorded attempts, and their results by replay. Pure functions."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from redraft.core.value import Row
from redraft.optimizers.choose import SOME_EVIDENCE, Outcome, Results, paired
from redraft.optimizers.pairs import Pair, close_pair
from redraft.optimizers.record import Line, Recording
from redraft.optimizers.replay import FOLDS, fit_weights, observations, replay
from redraft.programs.policy import Policy, policy_for
from redraft.programs.settings import LoopSettings

# The repairs that draft again under other examples, as a second opinion on a draft that nothing has faulted.
OTHER_DRAFTERS = ("draft-2", "draft-3")
# At this `p_correct` the loop stops at once, unless every attempt fails a check.
ANY = 0.001
THRESHOLDS = (0.8, 0.6)
# With fewer dev rows than this, `p_correct` is not fitted.
FEWEST_ROWS_TO_FIT = 12
BEST_OF_N = "new samples"


class Option(NamedTuple):
    """One policy to try.

    Attributes:
        repairs: The repair of each round.
        stop_probability: The `p_correct` that stops the loop, or `None` for a policy that has no `p_correct`.
        is_reviewed: Whether the reviewers that were trained on the labels run.
        evidence: How many standard errors it must be ahead of the default by, to be chosen.
    """

    name: str
    repairs: tuple[str, ...]
    stop_probability: float | None = None
    is_reviewed: bool = False
    evidence: float = SOME_EVIDENCE

    def settings(self, weights: Mapping[str, float]) -> Row:
        """Return the loop's settings for this policy, apart from its trained reviewers."""
        repairs = tuple(dict.fromkeys(self.repairs)) if len(set(self.repairs)) == 1 else self.repairs
        return {
            "rounds": len(self.repairs),
            "repair": repairs or ("rewrite",),
            "ask_critic": False,
            "weights": dict(weights),
            "stop_probability": self.stop_probability,
        }


class Situation(NamedTuple):
    """What decides which policies are worth trying.

    Attributes:
        rounds: The most rounds that the user allows.
        finds_faults: Whether a check, a reviewer or the output's type can fault an attempt.
        has_trained_reviewers: Whether any reviewer could be trained on the labels.
        second_opinions: The repairs that are recorded on every row, faulted or not.
    """

    rounds: int
    finds_faults: bool
    has_trained_reviewers: bool = False
    second_opinions: tuple[str, ...] = ()

    def lines(self) -> dict[str, Line]:
        """Return how far each repair must be recorded for `options` to be replayed."""
        lines = {"resample": Line(self.rounds), "rewrite": Line(self.rounds), "hint": Line(1)}
        for repair in self.second_opinions:
            lines[repair] = lines.get(repair, Line(0))._replace(always=self.second_opinions.count(repair))
        return {repair: line for repair, line in lines.items() if self.rounds or line.always}

    def options(self) -> list[Option]:
        """Return the policies to try, with the default first."""

        def schedule(*first: str) -> tuple[str, ...]:
            return (*first, *["resample"] * self.rounds)[: self.rounds]

        options = [Option("the draft alone", ())]
        if self.finds_faults:
            options = [
                Option("a rewrite, then new samples", schedule("rewrite")),
                Option(BEST_OF_N, schedule()),
                Option("a hinted draft, then new samples", schedule("hint")),
                Option("rewrites", ("rewrite",) * self.rounds),
                *options,
            ]
        # A rewrite takes its round only on a faulted draft. Trained reviewers bring their own fixes in place of it.
        has_room_to_rewrite = self.finds_faults and self.rounds > len(self.second_opinions)
        until_sure = self._until_sure("a rewrite, then " * has_room_to_rewrite, has_room_to_rewrite, False)
        # Other example sets gained on every set in the lab. Samples of the same prompt have to show a gain.
        options = [*options, *until_sure] if "resample" in self.second_opinions else [*until_sure, *options]
        if self.has_trained_reviewers:
            fixes_alone = Option(f"trained reviewers, {BEST_OF_N}", schedule(), ANY, is_reviewed=True)
            options = [*self._until_sure("trained reviewers, ", False, True), fixes_alone, *options]
        distinct: dict[tuple[Any, ...], Option] = {}
        for option in options:
            distinct.setdefault(option[1:], option)
        return list(distinct.values())

    def _until_sure(self, lead: str, rewrites: bool, is_reviewed: bool) -> list[Option]:
        """Return the policies that get second opinions until `p_correct` reaches a threshold."""
        repairs = ("rewrite",) * rewrites + self.second_opinions
        return [
            Option(f"{lead}more drafts until p_correct is {threshold}", repairs, threshold, is_reviewed)
            for threshold in THRESHOLDS
            if self.second_opinions
        ]


def default_among(table: Mapping[Option, Results]) -> Option:
    """Return the first policy. If its `p_correct` changed no row's score, return the first that has none."""
    first, plain = next(iter(table)), next(option for option in table if option.stop_probability is None)
    own, base = paired(table[first], table[plain])
    return first if any(mine.score != theirs.score for mine, theirs in zip(own, base, strict=True)) else plain


class Replayer:
    """Scores policies on recorded rows. `reviewed` has the same rows as `plain`, with the trained reviewers' work."""

    def __init__(
        self, settings: LoopSettings, plain: Sequence[Recording], reviewed: Sequence[Recording], **task: bool
    ) -> None:
        self._settings, self._recordings, self._task = settings, {False: plain, True: reviewed}, task
        self._known: dict[tuple[Any, ...], Any] = {}

    def results(self, option: Option, rows: Sequence[int]) -> dict[int, Outcome]:
        """Replay a policy on these rows. Each row is scored with weights that were fitted on the other folds."""
        if option.stop_probability is None:
            return {place: self.outcome(option, {}, row) for place, row in enumerate(rows)}
        weights = self._weights_by_fold(option, rows)
        return {place: self.outcome(option, weights[row % FOLDS], row) for place, row in enumerate(rows)}

    def close_pairs(self, option: Option, rows: Sequence[int]) -> dict[int, Pair]:
        """Return the close pairs that a policy with a `p_correct` ends with, under the same weights as `results`."""
        policies = [replace(self._policy(option), weights=weights) for weights in self._weights_by_fold(option, rows)]
        pairs = (close_pair(policies[row % FOLDS], self._recordings[option.is_reviewed][row]) for row in rows)
        return {place: pair for place, pair in enumerate(pairs) if pair}

    def weights(self, option: Option, rows: Sequence[int]) -> dict[str, float]:
        """Fit `p_correct` on these rows, for a policy that has one."""
        if option.stop_probability is None:
            return {}
        # Fit on all the attempts that the policy could make, and not only on those that a threshold lets through.
        deepest = option._replace(name="", stop_probability=ANY if option.stop_probability == ANY else 1.0)
        if (key := ("weights", deepest, tuple(rows))) not in self._known:
            self._known[key] = fit_weights([self._observations(deepest, row) for row in rows])
        return dict(self._known[key])

    def outcome(self, option: Option, weights: Mapping[str, float], row: int) -> Outcome:
        recording = self._recordings[option.is_reviewed][row]
        if weights:
            return replay(replace(self._policy(option), weights=weights), recording)
        if (key := ("outcome", option, row)) not in self._known:
            self._known[key] = replay(self._policy(option), recording)
        return Outcome(*self._known[key])

    def _weights_by_fold(self, option: Option, rows: Sequence[int]) -> list[dict[str, float]]:
        return [self.weights(option, [row for row in rows if row % FOLDS != fold]) for fold in range(FOLDS)]

    def _observations(self, option: Option, row: int) -> Any:
        if (key := ("observations", option, row)) not in self._known:
            self._known[key] = observations(self._policy(option), self._recordings[option.is_reviewed][row])
        return self._known[key]

    def _policy(self, option: Option) -> Policy:
        if (key := ("policy", option)) not in self._known:
            # Until weights are fitted, these give every attempt a `p_correct` of a half.
            weights = {"bias": 0.0} if option.stop_probability else {}
            self._known[key] = policy_for(self._settings.but(**option.settings(weights)), **self._task)
        policy: Policy = self._known[key]
        return policy
