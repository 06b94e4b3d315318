"""Tuning the drafter's examples: the best train outputs that the model itself wrote."""

from collections.abc import Sequence

from redraft.optimizers.proposals import Case, gives_label, revise
from redraft.optimizers.race import Entrant, race, with_prompt
from redraft.optimizers.record import Example
from redraft.optimizers.sets import example_sets
from redraft.optimizers.trials import Trials, or_none
from redraft.programs.program import Program


def tune_drafter(
    trials: Trials, program: Program, cases: Sequence[Case], *, demos: int, tokens: int, calls: float
) -> Program:
    floor = trials.calls_left - calls
    trials.announce("Choosing examples for the drafter")
    outputs = [_example(program, case, case.draft.text, "draft", case.score.value) for case in cases]
    repairable = [case for case in cases if program.refiner and _has_safe_feedback(trials, program, case)]
    for batch in trials.in_batches(repairable, 1, calls / 5):
        outputs += filter(None, trials.map(lambda case: or_none(lambda: _repair(trials, program, case)), batch))
    ranked = sorted(outputs, key=lambda example: -example.gain)
    # The best outputs, and enough of the next best to fill a set.
    pool = [e for rank, e in enumerate(ranked) if e.gain > 0 and (rank < demos or e.gain == ranked[0].gain)]
    alone = program.with_settings(rounds=0)
    challengers = [
        Entrant(name, with_prompt(alone, "draft", examples), examples=examples)
        for name, examples in example_sets(pool, [], most=demos, tokens=tokens, rng=trials.rng)
    ]
    if not challengers:
        return program
    winner = race(trials, "draft", Entrant("untuned", alone), challengers, calls=trials.calls_left - floor)
    return winner.program.with_settings(rounds=program.settings.rounds)


def _has_safe_feedback(trials: Trials, program: Program, case: Case) -> bool:
    seen = f"{program.assignment.describe(case.inputs)}\n{case.draft.text}"
    feedback = "" if case.score.passed else case.score.feedback.strip()
    return bool(feedback) and not gives_label(feedback, trials.labels(case.row), seen)


def _repair(trials: Trials, program: Program, case: Case) -> Example:
    text = program.refiner(case.inputs, [case.draft.but(critique=revise(case.score.feedback))], 0)
    return _example(program, case, text, "refined", trials.grade(case.row, text).value)


def _example(program: Program, case: Case, text: str, origin: str, score: float) -> Example:
    fields = {"task_input": program.assignment.describe(case.inputs), "output": text}
    return Example(fields=fields, origin=origin, after=score)
