"""New instructions for a step, written from the cases that it got wrong."""

import re
from collections.abc import Sequence

from redraft.core.value import Row
from redraft.models.connect import Model
from redraft.optimizers.trials import Trials, or_none
from redraft.programs.steps.step import Step
from redraft.signatures.derive import Signature

CASE_CHARACTERS = 600
# An instruction that shares this many consecutive words with a train row is quoting it.
QUOTED_WORDS = 5
_HEADING = re.compile(r"(?i)\A\W*(?:\w+ )?instructions?\W*:\W*")


class Coach(Step):
    name, kin = "reflect", "critique"


def propose_instruction(
    trials: Trials, step: Step, asking: Signature, cases: Sequence[Row], teacher: Model | None
) -> str | None:
    """Return the step's instructions with advice added that a model wrote from `cases`, or `None` if there is none."""
    if not cases or trials.calls_left < 1:
        return None
    shown = "".join(
        "".join(f"\n{name}: {text[:CASE_CHARACTERS]}" for name, text in case.items()) + "\n" for case in cases
    )
    coach = Coach(step.spec, asking, teacher or step.lm)
    reply = or_none(lambda: coach.ask(1 + trials.rng.randrange(1000), task=step.spec.brief, cases=shown))
    if not (lesson := _HEADING.sub("", reply.instruction).strip() if reply else ""):
        return None
    texts = [f"{case.get('Input')} {case.get('Draft')}" for case in cases]
    if quotes(lesson, texts, allowed=step.spec.brief):
        trials.notes.append("A proposed instruction quoted a train row, and that part was left out.")
        sentences = re.split(r"(?<=[^\d][.!?])\s+|\n+", lesson)
        lesson = " ".join(sentence for sentence in sentences if not quotes(sentence, texts, allowed=step.spec.brief))
    is_usable = lesson and not quotes(lesson, texts, allowed=step.spec.brief)
    return f"{step.predict.signature.instructions}\n{lesson}" if is_usable else None


def quotes(instruction: str, texts: list[str], *, allowed: str) -> bool:
    return bool((_phrases(instruction) - _phrases(allowed)) & set().union(*map(_phrases, texts)))


def _phrases(text: str) -> set[tuple[str, ...]]:
    words = re.findall(r"\w+", text.casefold())
    return {tuple(words[start : start + QUOTED_WORDS]) for start in range(len(words) - QUOTED_WORDS + 1)}
