"""The prompts that a search tries for the critic that compares. All of them are made from train rows."""

from collections.abc import Sequence
from typing import NamedTuple

from redraft.core.text import counted, estimate_tokens
from redraft.core.value import Row
from redraft.optimizers.candidates import Prompt
from redraft.optimizers.proposers.sets import Allowance
from redraft.optimizers.report import Example
from redraft.programs.reviewers.comparer import Comparer
from redraft.signatures.rules import rules_in, with_rules

PLAIN = "no examples"
FEWEST_EXAMPLES = 2


class Mistake(NamedTuple):
    """A train row's inputs, its label, and a draft that the metric scores below that."""

    inputs: Row
    right: str
    wrong: str


def comparer_prompts(
    comparer: Comparer, labelled: Sequence[tuple[Row, str]], mistakes: Sequence[Mistake], allowance: Allowance
) -> dict[str, Prompt]:
    """Return prompts by their names: a plain one, one that lists right answers, and one with solved pairs."""
    prompts = {PLAIN: Prompt()}
    if len(answers := _right_answers(comparer, labelled, allowance)) >= FEWEST_EXAMPLES:
        own = comparer.predict.signature.instructions
        text = "\n".join([with_rules(own, ()), "Here are some inputs with their right answers.", *answers])
        prompts[counted(len(answers), "right answer")] = Prompt(instructions=with_rules(text, rules_in(own)))
    if len(examples := allowance.first_of(_solved(comparer, *one) for one in enumerate(mistakes))) >= FEWEST_EXAMPLES:
        prompts[counted(len(examples), "solved pair")] = Prompt(examples)
    return prompts


def _right_answers(comparer: Comparer, labelled: Sequence[tuple[Row, str]], allowance: Allowance) -> list[str]:
    shown, room = list[str](), allowance.tokens
    for inputs, label in labelled:
        text = f"{comparer.spec.describe(inputs)}\nRight answer: {label}"
        if len(shown) < allowance.examples and estimate_tokens(text) <= room:
            shown.append(text)
            room -= estimate_tokens(text)
    return shown


def _solved(comparer: Comparer, number: int, mistake: Mistake) -> Example:
    # The right answers go A, B, B, A, so that neither a letter nor taking turns predicts them.
    is_first = number % 4 in (0, 3)
    texts = (mistake.right, mistake.wrong) if is_first else (mistake.wrong, mistake.right)
    return Example(fields=comparer.example(mistake.inputs, *texts, first_is_right=is_first), origin="label")
