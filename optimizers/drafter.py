"""Teaching the drafter: rules from its failures, and examples from the train labels or its own good outputs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from redraft.core.errors import ModelError
from redraft.core.files import digest
from redraft.core.text import counted
from redraft.core.value import Row
from redraft.models.connect import Model
from redraft.optimizers.candidates import Candidate, Prompt
from redraft.optimizers.cases import Case, find_faults, is_good
from redraft.optimizers.choose import mean
from redraft.optimizers.compare import decide, race
from redraft.optimizers.plan import FEWEST_ROWS
from redraft.optimizers.policies import OTHER_DRAFTERS
from redraft.optimizers.proposers.critiques import gives_label, revise
from redraft.optimizers.proposers.labels import Labels
from redraft.optimizers.proposers.sets import Allowance, can_retrieve, complementary, windows
from redraft.optimizers.proposers.shorten import size_of
from redraft.optimizers.report import Example
from redraft.optimizers.rules import RuleSearch
from redraft.optimizers.trials import Trials, or_none
from redraft.programs.program import Program
from redraft.programs.steps.step import Step

# The most labels that fixed sets of examples are drawn from.
MOST_IN_SETS = 144
# The most labels that a variant stores, to show each input the most similar ones.
MOST_STORED = Allowance(examples=2000, tokens=200_000)
# A local model must read these anew for each input, which is slow.
MOST_LOCAL_TOKENS = 400
SMALL_SET = 8
FAULTS_TO_REPAIR = 5


class Output(NamedTuple):
    """A text for a train row that may become one of the drafter's examples, with where it came from."""

    row: Row
    text: str
    origin: str
    score: float


@dataclass
class DrafterSearch:
    """Finds the drafter's rules and examples. `student` is the program that is being tuned."""

    trials: Trials
    student: Program
    labels: Labels
    allowance: Allowance
    teacher: Model | None

    def teach(self, plain: Candidate) -> Candidate:
        """Return the best drafter. The default has as many labels as fit, since more labels nearly always help."""
        trials = self.trials
        labelled = self._labelled()
        default = self._with_all_labels(plain, labelled) if labelled else plain
        draft_dev_rows(trials, default)
        rule_search = RuleSearch(trials, self.student, self.labels, self.teacher)
        to_beat = mean(trials.table[default]).score if trials.table[default] else 1
        # A local model takes minutes to write rules, and is too small for them to beat a prompt full of labels.
        is_worth_it = self.teacher or not rule_search.is_local or len(labelled) < 2 * SMALL_SET
        ruled = rule_search.learn(plain, to_beat) if is_worth_it else None
        trials.begin("drafters", "Comparing drafters on dev rows")
        if ruled:
            trials.evaluate(ruled)
            if decide(trials, "draft", default, [ruled]) is ruled:
                # The rules alone are the default from here on, so examples have to pay for their tokens.
                default = plain = ruled
            # The winner is reported by the next comparison.
            trials.tried = [tried for tried in trials.tried if tried.name != default.name]
        if not labelled:
            return race(trials, "draft", default, self._with_own_outputs(plain))
        challengers = [*self._with_fewer_labels(plain, labelled), *([plain] if plain is not default else [])]
        # A local model takes minutes to read the labels again, which is worth it only for rules that have won.
        if ruled and (default is ruled or not rule_search.is_local):
            challengers.insert(0, self._with_all_labels(ruled, labelled))
        return race(trials, "draft", default, challengers)

    def _labelled(self) -> list[Example]:
        """Return the train labels as examples. If the metric calls a model, only a few labels are scored."""
        trials = self.trials
        if not self.allowance.examples:
            return []
        if trials.typical_call.calls > 1:
            return self._labels_of(trials.train[: min(SMALL_SET, trials.plan.calls["drafters"] // 4)])
        first = self._labels_of(trials.train[:MOST_IN_SETS])
        room = int(MOST_STORED.tokens / max(1, fmean(map(size_of, first)))) if first else 0
        return first + self._labels_of(trials.train[MOST_IN_SETS : min(room, MOST_STORED.examples)])

    def _labels_of(self, rows: Sequence[Row]) -> list[Example]:
        texts = self.trials.map(self.labels.as_output, rows)
        return self._examples([Output(row, text, "label", 1.0) for row, text in zip(rows, texts, strict=True) if text])

    def _with_all_labels(self, plain: Candidate, labelled: list[Example]) -> Candidate:
        """Return the drafter with as many labels as fit. It also carries other sets, for the other drafters."""
        first, *others = windows(labelled[:MOST_IN_SETS], 1 + len(OTHER_DRAFTERS), self.allowance)
        prompts = {"draft": Prompt(first)}
        if isinstance(self.student.drafter, Step) and len(labelled) >= 2 * SMALL_SET:
            prompts |= {name: Prompt(examples) for name, examples in zip(OTHER_DRAFTERS, others, strict=True)}
        return _taught(plain, counted(len(first), "labelled example"), prompts)

    def _with_fewer_labels(self, plain: Candidate, labelled: list[Example]) -> Iterator[Candidate]:
        stored = MOST_STORED.first_of(labelled)
        if len(stored) > 2 * (nearest := self.allowance.room_for(stored, SMALL_SET)) > 0 and self._may_retrieve(stored):
            name = f"the {nearest} most similar of {len(stored)} labelled examples"
            yield _taught(plain, name, {"draft": Prompt(stored, nearest=nearest)})
        if len(self.allowance.first_of(labelled)) >= 2 * SMALL_SET:
            few = complementary(labelled[:MOST_IN_SETS], SMALL_SET, self.allowance.tokens)
            yield _taught(plain, counted(len(few), "labelled example"), {"draft": Prompt(few)})

    def _may_retrieve(self, stored: list[Example]) -> bool:
        """Whether to try each input's most similar labels. On a local model, they must be many and short."""
        is_worth_reading = len(stored) > MOST_IN_SETS and SMALL_SET * fmean(map(size_of, stored)) <= MOST_LOCAL_TOKENS
        return isinstance(step := self.student.drafter, Step) and (can_retrieve(step) or is_worth_reading)

    def _with_own_outputs(self, plain: Candidate) -> list[Candidate]:
        """Return drafters whose examples are good drafts, or good rewrites made with the metric's feedback."""
        trials = self.trials
        cases = find_faults(trials, trials.program(plain), FAULTS_TO_REPAIR, trials.calls_left / 5)
        outputs = [Output(case.row, case.draft.text, "draft", case.score.value) for case in cases]
        repairable = [case for case in cases if self.student.refiner and self._has_safe_feedback(case)]
        for batch in trials.in_batches(repairable, 1, trials.calls_left / 5):
            outputs += filter(None, trials.map(lambda case: or_none(lambda: self._refined(case)), batch))
        good = [output for output in outputs if is_good(self.student.spec, output.row, output.text, output.score)]
        best_of_each_row = {id(output.row): output for output in sorted(good, key=lambda output: output.score)}
        pool = self._examples(list(best_of_each_row.values()))
        sizes = {min(size, self.allowance.examples, len(pool)) for size in (SMALL_SET, SMALL_SET // 2)} - {0}
        sets = [complementary(pool, size, self.allowance.tokens) for size in sorted(sizes, reverse=True)]
        return [_taught(plain, f"{len(own)} of its own outputs as examples", {"draft": Prompt(own)}) for own in sets]

    def _has_safe_feedback(self, case: Case) -> bool:
        feedback = "" if case.score.passed else case.score.feedback.strip()
        seen = f"{self.student.spec.describe(case.inputs)}\n{case.draft.text}"
        return bool(feedback) and not gives_label(feedback, self.labels.of(case.row).values(), seen)

    def _refined(self, case: Case) -> Output:
        critique = revise(case.score.feedback)
        text = self.student.refiner(
            case.inputs, [case.draft.with_findings(critique.finding) if critique else case.draft], 0
        )
        return Output(case.row, text, "refined", self.trials.grade(case.row, text).value)

    def _examples(self, outputs: Sequence[Output]) -> list[Example]:
        """Turn outputs into examples, shortening those with long inputs."""
        drafter, brief, examples = self.student.drafter, self.student.spec.brief, []
        for row, text, origin, score in outputs:
            example = Example(fields=drafter.example(row, text), origin=origin, after=score)
            for fitted in self.allowance.fitted([example], drafter.demo(row), brief, "draft", self.trials.notes):
                examples.append(fitted)
                self.trials.example_rows[digest(fitted.fields)] = row
        return examples


def _taught(drafter: Candidate, examples: str, prompts: dict[str, Prompt]) -> Candidate:
    return drafter.but(
        f"{drafter.name} and {examples}" if drafter.rules else f"drafter with {examples}", prompts=prompts
    )


def draft_dev_rows(trials: Trials, drafter: Candidate) -> None:
    """Run the first drafter on the dev rows, and stop the search if it can't write or nothing can be scored."""
    trials.begin("drafts", "Drafting dev rows")
    trials.reserved = 0
    program = trials.program(drafter)
    rows = min(SMALL_SET, trials.plan.dev_rows, int(trials.calls_left // (2 * program.most_calls)))
    results = trials.run(program, trials.dev[: max(FEWEST_ROWS, rows)])
    if not any(result.trajectory for result in results):
        # A provider or a judge may be the cause, and not the drafter.
        what = "no draft could be scored" if results[0].lost else "the model wrote no usable draft"
        raise ModelError(f"{what}: {results[0].error}")
    trials.evaluate(drafter)
