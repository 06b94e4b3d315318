"""Asking a model for instructions from failed train rows, and leaving out those that only repeat one row."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import dspy

from redraft.core.errors import BadReplyError, BudgetSpentError, ContextOverflowError, ModelError
from redraft.core.text import as_text
from redraft.core.value import Row
from redraft.core.words import contains
from redraft.models.connect import Model
from redraft.optimizers.proposers.labels import Labels
from redraft.optimizers.trials import Trials
from redraft.programs.steps.step import Step
from redraft.signatures.reflect import CoachReviewer
from redraft.signatures.rules import rules_in, with_rules

# A sentence that shares this many consecutive words with an input is quoting it.
QUOTED_WORDS = 8
_HEADING = re.compile(r"(?i)\A\W*(?:\w+ )?instructions?\W*:\W*")


class Coach(Step):
    name, kin = "reflect", "critique"
    # The task's reply limit is for its output, and would cut off a list of rules.
    reply_tokens = None

    def reflect(self, trials: Trials, cases: Sequence[Row], **fields: Any) -> dspy.Prediction | None:
        """Show the model the cases, whole. If they don't fit its context or the budget, show half as many."""
        while cases and trials.calls_left >= 1:
            shown = "".join(f"\n<case>\n{_tagged(case)}</case>" for case in cases)
            try:
                return self.ask(1 + trials.rng.randrange(1000), cases=shown, **fields)
            except (ContextOverflowError, BudgetSpentError):
                cases = cases[: len(cases) // 2]
            except (BadReplyError, ModelError):
                break
        return None


def propose_instruction(
    trials: Trials, critic: Step, cases: Sequence[Row], labels: Labels, teacher: Model | None
) -> str | None:
    """Return the critic's instructions with advice that a model wrote from `cases`, or `None` if there is none."""
    current = critic.predict.signature.instructions
    coach = Coach(critic.spec, CoachReviewer, teacher or critic.lm)
    reply = coach.reflect(trials, cases, reviewers_instructions=current)
    sentences = re.split(r"(?<=[^\d][.!?])\s+|\n+", _HEADING.sub("", reply.instruction) if reply else "")
    advice = " ".join(general_only(sentences, trials, labels))
    return with_rules(f"{with_rules(current, ())}\n{advice}", rules_in(current)) if advice else None


def general_only(sentences: Sequence[str], trials: Trials, labels: Labels) -> list[str]:
    """Return the sentences, each on one line, without those that repeat a single train row."""
    lines = [" ".join(sentence.split()) for sentence in sentences if sentence.strip()]
    if not lines:
        return []
    inputs = [list(map(as_text, labels.spec.inputs_of(row).values())) for row in trials.train]
    answers = [next(iter(labels.texts(row)), "") for row in trials.train]
    texts, counts, brief = [_words(" ".join(values)) for values in inputs], Counter(answers), labels.spec.brief
    # A rule may name a class or a number. Any other label that only one row has is that row's answer.
    are_classes = 2 * sum(count == 1 for count in counts.values()) < len(answers)

    def repeats_a_row(line: str) -> bool:
        words = _words(line).split()
        phrases = (f" {' '.join(words[n : n + QUOTED_WORDS])} " for n in range(len(words) - QUOTED_WORDS + 1))
        if any(sum(phrase in text for text in texts) == 1 and phrase not in _words(brief) for phrase in phrases):
            return True
        return any(
            all(contains(line, value) for value in values)
            or not (are_classes or counts[answer] > 1 or contains(brief, answer) or not any(map(str.isalpha, answer)))
            for values, answer in zip(inputs, answers, strict=True)
            if answer and contains(line, answer)
        )

    kept = [line for line in lines if not repeats_a_row(line)]
    if len(kept) < len(lines):
        trials.notes.append("A proposed instruction quoted a train row, and that part was left out.")
    return kept


def _words(text: str) -> str:
    return " ".join(["", *re.findall(r"\w+", text.casefold()), ""])


def _tagged(case: Row) -> str:
    """Return a case's texts between tags, without the data of any image or file."""
    text = "".join(f"<{name}>{value}</{name}>\n" for name, value in case.items() if value)
    return re.sub(r";base64,[\w+/=]+", "", text)
