"""Teaching the drafter: from train labels that are good outputs, or else from the model's own good outputs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from redraft.core.errors import ModelError
from redraft.core.files import digest
from redraft.core.text import counted
from redraft.core.value import Row
from redraft.models.connect import Model
from redraft.optimizers.candidates import Candidate, Prompt
from redraft.optimizers.cases import Case, find_faults, is_good
from redraft.optimizers.compare import race
from redraft.optimizers.plan import FEWEST_ROWS
from redraft.optimizers.policies import OTHER_DRAFTERS
from redraft.optimizers.proposers.critiques import gives_label, revise
from redraft.optimizers.proposers.instructions import propose_instruction
from redraft.optimizers.proposers.labels import Labels
from redraft.optimizers.proposers.sets import Allowance, can_retrieve, complementary, windows
from redraft.optimizers.report import Example
from redraft.optimizers.trials import Trials, or_none
from redraft.programs.program import Program
from redraft.programs.steps.step import Step
from redraft.signatures.reflect import CoachWriter

# The most labels that example sets are drawn from.
MOST_LABELS = 144
SMALL_SET = 8
FAULTS_SHOWN = 5


class Output(NamedTuple):
    """A text for a train row that may become one of the drafter's examples, with where it came from."""

    row: Row
    text: str
    origin: str
    score: float


@dataclass
class DrafterSearch:
    """Finds the drafter's examples and instructions. `student` is the program that is being tuned."""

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
        trials.begin("drafters", "Drafting train rows")
        cases = find_faults(trials, trials.program(default), FAULTS_SHOWN, trials.calls_left / 5)
        challengers = [*self._with_fewer_labels(plain, labelled)] if labelled else self._with_own_outputs(plain, cases)
        challengers[1:1] = self._with_instructions(default, cases)
        trials.announce("Comparing drafters on dev rows")
        return race(trials, "draft", default, [*challengers, plain] if labelled else challengers)

    def _labelled(self) -> list[Example]:
        """Return the train labels as examples. If the metric calls a model, only a few labels are scored."""
        trials = self.trials
        count = MOST_LABELS if trials.typical_call.calls == 1 else min(SMALL_SET, trials.plan.calls["drafters"] // 4)
        rows = trials.train[: count if self.allowance.examples else 0]
        texts = trials.map(self.labels.as_output, rows)
        return self._examples([Output(row, text, "label", 1.0) for row, text in zip(rows, texts, strict=True) if text])

    def _with_all_labels(self, plain: Candidate, labelled: list[Example]) -> Candidate:
        """Return the drafter with as many labels as fit. It also carries other sets, for the other drafters."""
        first, *others = windows(labelled, 1 + len(OTHER_DRAFTERS), self.allowance)
        prompts = {"draft": Prompt(first)}
        if isinstance(self.student.drafter, Step) and len(labelled) >= 2 * SMALL_SET:
            prompts |= {name: Prompt(examples) for name, examples in zip(OTHER_DRAFTERS, others, strict=True)}
        return plain.but(f"drafter with {counted(len(first), 'labelled example')}", prompts=prompts)

    def _with_fewer_labels(self, plain: Candidate, labelled: list[Example]) -> Iterator[Candidate]:
        step, nearest = self.student.drafter, self.allowance.room_for(labelled, SMALL_SET)
        if isinstance(step, Step) and can_retrieve(step) and len(labelled) > 2 * nearest > 0:
            name = f"drafter with the {nearest} most similar of {len(labelled)} labelled examples"
            yield plain.but(name, prompts={"draft": Prompt(labelled, nearest=nearest)})
        if len(self.allowance.first_of(labelled)) >= 2 * SMALL_SET:
            few = complementary(labelled, SMALL_SET, self.allowance.tokens)
            yield plain.but(f"drafter with {counted(len(few), 'labelled example')}", prompts={"draft": Prompt(few)})

    def _with_own_outputs(self, plain: Candidate, cases: Sequence[Case]) -> list[Candidate]:
        """Return drafters whose examples are good drafts, or good rewrites made with the metric's feedback."""
        trials = self.trials
        outputs = [Output(case.row, case.draft.text, "draft", case.score.value) for case in cases]
        repairable = [case for case in cases if self.student.refiner and self._has_safe_feedback(case)]
        for batch in trials.in_batches(repairable, 1, trials.calls_left / 5):
            outputs += filter(None, trials.map(lambda case: or_none(lambda: self._refined(case)), batch))
        good = [output for output in outputs if is_good(self.student.spec, output.row, output.text, output.score)]
        best_of_each_row = {id(output.row): output for output in sorted(good, key=lambda output: output.score)}
        pool = self._examples(list(best_of_each_row.values()))
        sizes = {min(size, self.allowance.examples, len(pool)) for size in (SMALL_SET, SMALL_SET // 2)} - {0}
        sets = [complementary(pool, size, self.allowance.tokens) for size in sorted(sizes, reverse=True)]
        return [
            plain.but(f"drafter with {len(chosen)} of its own outputs as examples", prompts={"draft": Prompt(chosen)})
            for chosen in sets
        ]

    def _with_instructions(self, drafter: Candidate, cases: Sequence[Case]) -> list[Candidate]:
        """Return the drafter with an instruction that was written from its faults, if one could be written."""
        wrong = sorted((case for case in cases if not case.score.passed), key=lambda case: case.score.value)
        faults = [case.described(self.student, self.labels.difference(case)) for case in wrong[:FAULTS_SHOWN]]
        step = self.student.drafter
        text = isinstance(step, Step) and propose_instruction(self.trials, step, CoachWriter, faults, self.teacher)
        if not text:
            return []
        writers = {"draft": Prompt(), **drafter.prompts}
        prompts = {name: prompt._replace(instructions=text) for name, prompt in writers.items()}
        return [drafter.but(f"{drafter.name}, with new instructions", prompts=prompts)]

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
