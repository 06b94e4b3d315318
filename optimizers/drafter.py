"""Teaching the drafter: from train labels that are good outputs, and else from the model's own best outputs."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from redraft.core.value import Row
from redraft.models.connect import Model
from redraft.optimizers.faults import train_cases
from redraft.optimizers.halving import successive_halving
from redraft.optimizers.harvest import describe_fault
from redraft.optimizers.loop import with_prompt
from redraft.optimizers.plan import can_retrieve
from redraft.optimizers.proposers.critiques import gives_label, revise
from redraft.optimizers.proposers.instructions import propose_instruction
from redraft.optimizers.proposers.labels import label_difference, label_output
from redraft.optimizers.proposers.sets import Allowance, complementary
from redraft.optimizers.record import Example
from redraft.optimizers.trials import Case, Contender, Trials, or_none
from redraft.programs.program import Program
from redraft.programs.steps.step import Step
from redraft.signatures.reflect import CoachWriter

# A set that is chosen for each input is chosen from this many examples.
POOL = 64
FIRST_SET = 8
FAULTS_SHOWN = 5
# Its own outputs teach it little, so a small budget is better spent on the critic.
FEWEST_CALLS_WITHOUT_LABELS = 25


@dataclass
class DrafterSearch:
    """`program` is the one that is being tuned, and has the refiner. `rows` knows each example's train row."""

    trials: Trials
    program: Program
    allowance: Allowance
    teacher: Model | None
    rows: list[tuple[Example, Row]] = field(default_factory=list)

    def tune(self, plain: Contender, calls: float) -> Contender:
        """Two generations. The first shows a few labels. The second tries more, and the rows that it gets wrong."""
        trials, best = self.trials, plain
        floor = trials.calls_left - calls
        labelled = self._labelled()
        if not labelled and calls < FEWEST_CALLS_WITHOUT_LABELS:
            return plain
        if labelled:
            first = complementary(labelled, min(FIRST_SET, self.allowance.examples), self.allowance.tokens)
            best = self._race(plain, [self._showing(plain, f"{len(first)} labels", first)], 0.4 * calls)
        cases = train_cases(trials, best.program, self.unshown(best), FIRST_SET, (trials.calls_left - floor) / 4)
        wrong = sorted((case for case in cases if not case.score.passed), key=lambda case: case.score.value)
        if labelled:
            challengers = self._from_labels(best, labelled, wrong)
        else:
            challengers = self._from_own_outputs(best, cases, (trials.calls_left - floor) / 5)
        if isinstance(step := best.program.drafter, Step):
            faults = [self._fault(case) for case in wrong[:FAULTS_SHOWN]]
            if text := propose_instruction(trials, step, CoachWriter, faults, self.teacher):
                program = with_prompt(best.program, "draft", None, text)
                challengers.insert(2, Contender(f"{best.name}, with a lesson", program, text, best.examples))
        return self._race(best, challengers, trials.calls_left - floor)

    def unshown(self, drafter: Contender) -> list[Row]:
        """The train rows that are not its examples: on those, it makes the mistakes that it will make in use."""
        shown = {id(row) for example, row in self.rows if example in drafter.examples}
        step, known = self.program.drafter, [example.fields.items() for example in drafter.examples]
        rows = [row for row in self.trials.train if id(row) not in shown]
        return [row for row in rows if not any(step.demo(row).items() <= fields for fields in known)]

    def _race(self, incumbent: Contender, challengers: Sequence[Contender], calls: float) -> Contender:
        if not challengers:
            return incumbent
        self.trials.drafters += [incumbent, *challengers]
        return successive_halving(self.trials, "draft", incumbent, challengers, calls, self.program.drafter.calls)[0]

    def _labelled(self) -> list[Example]:
        """Where the metric calls a model, only a few labels are scored."""
        trials, spec = self.trials, self.program.spec
        rows = trials.train[: POOL if trials.typical_call.calls == 1 else int(min(FIRST_SET, trials.calls_left // 10))]
        # Not all of train, so that rows are left for the drafter to make mistakes on.
        rows = rows[: max(1, min(len(rows), 2 * len(trials.train) // 3))] if self.allowance.examples else []
        texts = trials.map(lambda row: label_output(trials, spec, row), rows)
        return self._examples([(row, text, "label", 1.0) for row, text in zip(rows, texts, strict=True) if text])

    def _from_labels(self, best: Contender, labelled: list[Example], wrong: Sequence[Case]) -> list[Contender]:
        taught = [(case.row, label_output(self.trials, self.program.spec, case.row)) for case in wrong]
        hard = self._examples([(row, text, "label", 1.0) for row, text in taught if text])
        others = [e for e in (*best.examples, *labelled) if all(e.fields != known.fields for known in hard)]
        others = [example for n, example in enumerate(others) if example not in others[:n]]
        # The largest leaves half of train for the critic to learn from.
        sizes = (max(2 * FIRST_SET, len(self.trials.train) // 2), 2 * FIRST_SET, FIRST_SET // 2)
        sets = {len(s): s for s in (self.allowance.first_of([*hard[:FIRST_SET], *others], size) for size in sizes)}
        # The hard ones come last, where they weigh most.
        found = [self._showing(best, f"{n} labels, with hard rows", chosen[::-1]) for n, chosen in sets.items()]
        # Hard rows are not typical ones, and can mislead. So as many labels are also tried as they come.
        if len(typical := self.allowance.first_of(labelled, sizes[0])) > FIRST_SET:
            # More labels mostly help, by less than the first few dev rows can show.
            found.insert(0, replace(self._showing(best, f"{len(typical)} labels", typical), favourite=True))
        nearest = self.allowance.room_for(labelled, FIRST_SET)
        step = self.program.drafter
        if isinstance(step, Step) and can_retrieve(step) and len(labelled) > 2 * nearest > 0:
            found.insert(1, self._showing(best, f"the nearest {nearest} of {len(labelled)} labels", labelled, nearest))
        return [contender for contender in found if contender.examples]

    def _from_own_outputs(self, best: Contender, cases: Sequence[Case], calls: float) -> list[Contender]:
        outputs = [(case.row, case.draft.text, "draft", case.score.value) for case in cases if not case.draft.invalid]
        repairable = [case for case in cases if self.program.refiner and self._has_safe_feedback(case)]
        for batch in self.trials.in_batches(repairable, 1, calls):
            outputs += filter(None, self.trials.map(lambda case: or_none(lambda: self._refined(case)), batch))
        # The best output for each row, and of those the best, with enough of the next best to fill a small set.
        outputs = sorted(
            {id(output[0]): output for output in sorted(outputs, key=lambda o: o[3])}.values(), key=lambda o: -o[3]
        )
        pool = self._examples(
            [o for n, o in enumerate(outputs) if o[3] > 0 and (n < FIRST_SET // 2 or o[3] == outputs[0][3])]
        )
        sizes = {min(size, self.allowance.examples, len(pool)) for size in (FIRST_SET, FIRST_SET // 2, 2)} - {0}
        sets = [complementary(pool, size, self.allowance.tokens) for size in sorted(sizes, reverse=True)]
        return [self._showing(best, f"{len(chosen)} of its own outputs", chosen) for chosen in sets]

    def _fault(self, case: Case) -> Row:
        return describe_fault(self.program, case, label_difference(self.trials, self.program.spec, case))

    def _has_safe_feedback(self, case: Case) -> bool:
        spec, feedback = self.program.spec, "" if case.score.passed else case.score.feedback.strip()
        labels = self.trials.labels(case.row, spec.inputs).values()
        return bool(feedback) and not gives_label(feedback, labels, f"{spec.describe(case.inputs)}\n{case.draft.text}")

    def _refined(self, case: Case) -> tuple[Row, str, str, float]:
        text = self.program.refiner(case.inputs, [case.draft.but(critique=revise(case.score.feedback))], 0)
        return case.row, text, "refined", self.trials.grade(case.row, text).value

    def _examples(self, outputs: Sequence[tuple[Row, str, str, float]]) -> list[Example]:
        drafter, brief, examples = self.program.drafter, self.program.spec.brief, []
        for row, text, origin, score in outputs:
            example = Example(fields=drafter.example(row, text), origin=origin, after=score)
            for fitted in self.allowance.fitted([example], drafter.demo(row), brief, "draft", self.trials.notes):
                examples.append(fitted)
                self.rows.append((fitted, row))
        return examples

    def _showing(self, base: Contender, name: str, examples: Sequence[Example], nearest: int = 0) -> Contender:
        return Contender(name, with_prompt(base.program, "draft", examples, nearest=nearest), examples=examples)
