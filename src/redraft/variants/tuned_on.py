"""Recognising the rows that a variant or a program was tuned on, so that no test counts them."""

from collections.abc import Callable, Iterable, Sequence

from redraft.core.text import counted, describe
from redraft.core.value import Row
from redraft.programs.runnable import Runnable
from redraft.tasks.splits import folded, input_key
from redraft.variants.variant import Variant

HASH_LENGTH = 12


def with_tuned_rows(variant: Variant, rows: Iterable[Row], start: Variant | None = None) -> Variant:
    """Return the variant with a record of these rows' inputs, and of those of the variant that it started from."""
    hashes = {_hash(row, variant.task.inputs) for row in rows} | set(start.tuned_on.split() if start else ())
    return variant.but(tuned_on=" ".join(sorted(hashes)))


def was_tuned_on(variant: Variant | None, program: Runnable | None = None) -> Callable[[Row], bool]:
    """Return a test of whether a row's inputs are in the variant's record, or in an example that either holds.

    The test takes the inputs alone. Examples are matched by their values, as a step may rename a field.
    """
    hashes = set(variant.tuned_on.split() if variant else ())
    examples = [example.fields for state in variant.steps.values() for example in state.examples] if variant else []
    examples += [demo for predictor in program.predictors() for demo in predictor.demos] if program else []
    shown = [set(map(folded, example.values())) for example in examples]

    def test(inputs: Row) -> bool:
        # Prompts of format 1 hold all the inputs in one field.
        values, joined = set(map(folded, inputs.values())), folded(describe(inputs, inputs))
        return _hash(inputs, list(inputs)) in hashes or any(values <= one or joined in one for one in shown)

    return test


def held_out_only(rows: Sequence[Row], program: Runnable, variant: Variant | None) -> list[Row]:
    """Return the rows that neither the program nor its variant was tuned on."""
    tuned_on = was_tuned_on(variant, program)
    return [row for row in rows if not tuned_on({name: row[name] for name in program.spec.inputs})]


def left_out_note(count: int) -> str:
    return f"Left out of the test: {counted(count, 'row')} that {'was' if count == 1 else 'were'} tuned on."


def _hash(row: Row, inputs: Sequence[str]) -> str:
    return input_key(row, sorted(inputs))[:HASH_LENGTH]
