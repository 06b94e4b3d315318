"""Teaching the critic that compares. Its prompts are tried on the recorded dev pairs, at one short call a pair."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from redraft.core.errors import BudgetSpentError
from redraft.core.finding import COMPARISON
from redraft.models.connect import Model
from redraft.models.meter import metering
from redraft.optimizers.candidates import Candidate, Prompt
from redraft.optimizers.cases import find_faults
from redraft.optimizers.choose import Outcome, mean
from redraft.optimizers.compare import report_choice
from redraft.optimizers.pairs import FEWEST_PAIRS, Pair, choose_critic, fit_verdicts, gains
from redraft.optimizers.proposers.comparers import PLAIN, Mistake, comparer_prompts
from redraft.optimizers.proposers.instructions import propose_instruction
from redraft.optimizers.proposers.labels import Labels
from redraft.optimizers.proposers.sets import Allowance
from redraft.optimizers.record import cost_of
from redraft.optimizers.trials import Trials, or_none
from redraft.programs.reviewers.comparer import Comparer

MISTAKES_SHOWN = 6


class Verdict(NamedTuple):
    chance: float
    calls: int
    cost: int


@dataclass
class ComparerSearch:
    """Adds a critic that compares to `policy`, if one helps. `pairs` are its close pairs, by dev row."""

    trials: Trials
    policy: Candidate
    pairs: Mapping[int, Pair]
    labels: Labels
    allowance: Allowance
    teacher: Model | None

    def teach(self) -> Candidate | None:
        """Return the policy with the best critic, or `None` if no critic's verdicts tell the better answer."""
        trials, rows = self.trials, [row for row, pair in self.pairs.items() if pair.gain]
        if len(rows) < FEWEST_PAIRS:
            return None
        trials.begin("comparisons", "Comparing close answers on dev rows")
        plain = self._candidate(PLAIN, Prompt())
        verdicts = {plain: self._ask(plain, rows)}
        if len(rows := list(verdicts[plain])) < FEWEST_PAIRS:
            return None
        for name, prompt in self._other_prompts(self._comparer(plain), len(rows)).items():
            if trials.calls_left >= sum(verdict.calls for verdict in verdicts[plain].values()):
                candidate = self._candidate(name, prompt)
                verdicts[candidate] = self._ask(candidate, rows)
        fitted = {self._fitted(candidate, own): own for candidate, own in verdicts.items() if len(own) == len(rows)}
        chosen = choose_critic(self.pairs, {candidate: _chances(own) for candidate, own in fitted.items()})
        report_choice(trials, "compare", self.policy, list(fitted), chosen or self.policy)
        return chosen

    def _other_prompts(self, comparer: Comparer, calls_each: int) -> dict[str, Prompt]:
        """Return the prompts with examples, and one with instructions that a model wrote from the drafter's faults."""
        trials, labels = self.trials, self.labels
        # Unless the metric has confirmed it, a column may not be a label at all. A judge is not asked to.
        has_labels = trials.typical_call.calls == 1
        labelled = labels.as_examples(trials.train[: 2 * self.allowance.examples * has_labels], may_score=True)
        drafter = trials.program(self.policy.but("", rounds=0))
        cases = find_faults(trials, drafter, MISTAKES_SHOWN, trials.calls_left - 3 * calls_each - 1)
        faults = [(case, (has_labels and labels.as_output(case.row)) or "") for case in cases if not case.score.passed]
        mistakes = [Mistake(case.inputs, label, case.draft.text) for case, label in faults if label]
        prompts = comparer_prompts(comparer, labelled, mistakes, self.allowance)
        shown = [case.described(drafter, label) for case, label in faults[:MISTAKES_SHOWN]]
        if instructions := propose_instruction(trials, comparer, shown, labels, self.teacher):
            prompts["new instructions"] = Prompt(instructions=instructions)
        return {name: prompt for name, prompt in prompts.items() if name != PLAIN}

    def _ask(self, candidate: Candidate, rows: list[int]) -> dict[int, Verdict]:
        """Return the candidate's readable verdicts on as many of these rows as the calls allow."""
        trials, comparer, found = self.trials, self._comparer(candidate), dict[int, Verdict | None]()

        def ask(row: int) -> Verdict | None:
            with metering() as meter:
                chance = or_none(lambda: comparer(trials.dev[row], *self.pairs[row].texts))
            return None if chance is None else Verdict(chance, meter.usage.calls, cost_of(meter, trials.in_dollars))

        try:
            for batch in trials.in_batches(rows, comparer.calls):
                found |= zip(batch, trials.map(ask, batch), strict=True)
        except BudgetSpentError:
            trials.is_spent = True
        return {row: verdict for row, verdict in found.items() if verdict}

    def _fitted(self, candidate: Candidate, verdicts: Mapping[int, Verdict]) -> Candidate:
        """Return the candidate with the weights of its verdicts, and put its results into the table."""
        weights = self.policy.settings["weights"] | fit_verdicts(self.pairs, _chances(verdicts))
        fitted, gained = candidate.but(candidate.name, weights=weights), gains(self.pairs, _chances(verdicts))
        # A pair whose answers score the same was not asked about, and is charged the mean cost.
        usual = mean({row: Outcome(0, verdict.calls, verdict.cost) for row, verdict in verdicts.items()})
        for row, (score, calls, cost) in self.trials.table[self.policy].items():
            extra = usual if row in self.pairs else Outcome(0, 0, 0)
            self.trials.table[fitted][row] = Outcome(score + gained.get(row, 0), calls + extra.calls, cost + extra.cost)
        return fitted

    def _candidate(self, name: str, prompt: Prompt) -> Candidate:
        weights = {**self.policy.settings["weights"], COMPARISON: 0.0}
        name = f"{self.policy.name}, then a critic with {name} compares"
        return self.policy.but(name, prompts={Comparer.name: prompt}, weights=weights)

    def _comparer(self, candidate: Candidate) -> Comparer:
        comparer: Comparer = self.trials.program(candidate).steps[Comparer.name]
        return comparer


def _chances(verdicts: Mapping[int, Verdict]) -> dict[int, float]:
    return {row: verdict.chance for row, verdict in verdicts.items()}
