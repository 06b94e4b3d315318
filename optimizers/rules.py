"""Learning one list of rules from the drafter's failures on train rows. Every step is then told the list."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice
from statistics import fmean

from redraft.core.text import counted
from redraft.core.value import Row
from redraft.models.connect import Model
from redraft.optimizers.candidates import Candidate
from redraft.optimizers.cases import Case, draft_cases
from redraft.optimizers.proposers.instructions import Coach, general_only
from redraft.optimizers.proposers.labels import Labels
from redraft.optimizers.trials import Trials, or_none
from redraft.programs.program import Program
from redraft.signatures.reflect import ReviseRules
from redraft.signatures.rules import rules_in, with_rules

BATCH_ROWS = 8
# Where failures are rare, more batches are drafted until a reflection has this many to read.
FEWEST_FAILURES = 4
MOST_RULES = 40
# Learning stops after this many reflections in a row that bring nothing: at the start, and once one has helped.
PATIENCE_AT_FIRST, PATIENCE = 2, 3
# A local model takes minutes for each reflection.
MOST_REFLECTIONS, MOST_LOCAL_REFLECTIONS = 50, 3


@dataclass
class RuleSearch:
    """Drafts fresh train rows, asks a model to revise the rules from the failures, and repeats."""

    trials: Trials
    student: Program
    labels: Labels
    teacher: Model | None

    @property
    def is_local(self) -> bool:
        return self.student.lm.name.startswith("local:")

    def learn(self, plain: Candidate, to_beat: float) -> Candidate | None:
        """Return `plain` with the rules that were learned, or `None` if there are no new ones.

        `plain` has no tuned examples, which would hide failures and would have to be read again after each change.
        `to_beat` is the default drafter's score on dev rows. Rules that beat it on fresh rows get more calls.
        """
        self.trials.begin("rules", "Learning rules from failures on train rows")
        rules = rules_in(self.student.drafter.predict.signature.instructions)
        rows, has_helped, fruitless = cycle(self.trials.train), False, 0
        larger = self.trials.plan.with_more_for_rules()
        for _ in range(MOST_LOCAL_REFLECTIONS if self.is_local else MOST_REFLECTIONS):
            program = self.trials.program(replace(plain, rules=rules))
            cases = self._draft(program, rows)
            if all(case.score.passed for case in cases):
                break
            if has_helped and fmean(case.score.value for case in cases) > to_beat:
                self.trials.plan, self.trials.reserved = larger, larger.reserved_after("rules")
            revised = self._revise(rules, self._evidence(program, cases))
            # Until one reflection has helped, each has to show a gain on its own rows. Dev rows check the rest.
            if revised and revised != rules and (has_helped or self._helps(replace(plain, rules=revised), cases)):
                rules, has_helped, fruitless = revised, True, 0
            elif (fruitless := fruitless + 1) == (PATIENCE if has_helped else PATIENCE_AT_FIRST):
                break
        return replace(plain, name=f"drafter with {counted(len(rules), 'rule')}", rules=rules) if has_helped else None

    def _draft(self, program: Program, rows: Iterator[Row]) -> list[Case]:
        """Draft the next train rows, each at most once, and keep one call back for the reflection."""
        trials, cases, drafted = self.trials, list[Case](), 0
        while sum(not case.score.passed for case in cases) < FEWEST_FAILURES:
            size = int(min(BATCH_ROWS, len(trials.train) - drafted, (trials.calls_left - 1) // program.most_calls))
            if size < 1:
                break
            cases += draft_cases(trials, program, list(islice(rows, size)))
            drafted += size
            trials.drafted_train_rows = min(len(trials.train), trials.drafted_train_rows + size)
        return cases

    def _evidence(self, program: Program, cases: Sequence[Case]) -> list[Row]:
        """Describe each failure. One with no feedback and no label is shown beside another scored sample.

        The drafts with full marks then follow, as nothing else shows what the metric wants.
        """
        trials, failures = self.trials, [case for case in cases if not case.score.passed]
        shown = [case.described(program, self._label(case.row)) for case in failures]
        bare = [n for n, case in enumerate(shown) if not (case["feedback"] or case["right_output"])]

        def sample(case: Case) -> Row:
            text = program.drafter(case.inputs, 1)
            return {"another_draft": text, "its_score": f"{trials.grade(case.row, text).value:.2f} of 1"}

        for batch in trials.in_batches(bare, program.most_calls, trials.calls_left - 1):
            for n, other in zip(batch, trials.map(lambda n: or_none(lambda: sample(failures[n])), batch), strict=True):
                shown[n] |= other or {}
        right = [case.described(program) for case in cases if bare and case.score.passed]
        return shown + right[:BATCH_ROWS]

    def _label(self, row: Row) -> str:
        examples = self.labels.as_examples([row], may_score=self.trials.typical_call.calls == 1)
        return examples[0][1] if examples else ""

    def _revise(self, rules: tuple[str, ...], failures: Sequence[Row]) -> tuple[str, ...]:
        """Return the rules with one reflection's additions, changes and removals."""
        drafter, numbered = self.student.drafter, dict(enumerate(rules, 1))
        reply = Coach(self.student.spec, ReviseRules, self.teacher or drafter.lm).reflect(
            self.trials,
            failures,
            writers_instructions=with_rules(drafter.predict.signature.instructions, ()),
            current_rules="".join(f"\n{number}. {rule}" for number, rule in numbered.items()) or "(none)",
        )
        if reply is None:
            return rules
        for change in reply.change:
            if wording := general_only([change.rule], self.trials, self.labels):
                numbered[change.number] = wording[0]
        kept = [rule for number, rule in numbered.items() if number not in reply.remove]
        return tuple(dict.fromkeys([*kept, *general_only(reply.add, self.trials, self.labels)]))[:MOST_RULES]

    def _helps(self, drafter: Candidate, cases: Sequence[Case]) -> bool:
        """Whether the rows score higher under the new rules. If the calls have run out, the dev rows will decide."""
        program = self.trials.program(drafter)
        cases = sorted(cases, key=lambda case: case.score.passed)[:BATCH_ROWS]
        if self.trials.calls_left < len(cases) * program.most_calls:
            return True
        again = draft_cases(self.trials, program, [case.row for case in cases])
        return sum(case.score.value for case in again) > sum(case.score.value for case in cases)
