"""How often a whole search chooses well on 40 noisy dev rows, when the true gain is known.

    python benchmarks/noisy_search.py [--trials 40]

This is a scripted test of the search's mechanics. No model is called, and it is no evidence about any real model.
"""

import argparse
import json
import random
import re
from collections import Counter
from collections.abc import Callable
from typing import Any

import dspy
from dspy import lm15
from scipy.stats import binomtest

from redraft import CritiqueOptimizer, Score, SelfRefine, Task
from redraft.evaluation.runner import run_rows
from redraft.models import context
from redraft.models.dspy_internals import request_kwargs

TRAIN_ROWS, DEV_ROWS, FRESH_ROWS = 24, 40, 100
# The share of drafts that fail the check, in the test of sampling again.
INVALID = 0.2
# Gives the reply for a step, from the row's own luck (0 to 1), the request's luck, and the last message.
Script = Callable[[str, float, float, str], str]


class Engine:
    """A scripted model. Its luck is independent for each request, so each critic that is tried errs on other rows."""

    def __init__(self, script: Script, seed: int) -> None:
        self.script, self.seed, self.asked = script, seed, Counter[str]()

    def complete(self, request: Any) -> lm15.Response:
        messages, step = request_kwargs(request, "chat")["messages"], context.current().step
        last = messages[-1]["content"]
        row = row_luck(self.seed, last)
        key = f"{self.seed} {messages} {request.config.temperature}"
        if step == "draft" and request.config.temperature:
            self.asked[key] += 1
            step = "sample"
        luck = random.Random(f"{key} {self.asked[key]}").random()
        reply = "Take care." if step == "reflect" else self.script(step, row, luck, last)
        usage = lm15.Usage(input_tokens=sum(len(one["content"].split()) for one in messages), output_tokens=8)
        message = lm15.Message.assistant([lm15.TextPart(reply)])
        return lm15.Response(id=None, model=request.model, message=message, finish_reason="stop", usage=usage)


def row_luck(seed: int, text: str) -> float:
    return random.Random(f"{seed} {re.findall(r'item [0-9]+', text)}").random()


def critic_model(recall: float, false_alarms: float, right_rewrites: float) -> Script:
    """Return a model whose drafts are right on 60% of rows, however it is prompted."""

    def script(step: str, row: float, luck: float, last: str) -> str:
        if step == "critique":
            objects = luck < (recall if "Draft: mistaken" in last else false_alarms)
            return json.dumps({"verdict": "revise" if objects else "approve", "feedback": "Look again." * objects})
        if step == "refine" and "Look again." in last:
            return "right" if luck < right_rewrites else "mistaken"
        return "right" if row < 0.6 else "mistaken"

    return script


def sampling_model(step: str, row: float, luck: float, last: str) -> str:
    """Fail the check on 20% of rows. A rewrite changes nothing, and three samples fix 70% of those: 14 points."""
    if step == "critique":
        return json.dumps({"verdict": "approve", "feedback": ""})
    if row < INVALID:
        return "right" if step == "sample" and luck < 1 - 0.3 ** (1 / 3) else "invalid"
    return "right" if row < 0.9 else "mistaken"


def is_valid(inputs: Any, output: str) -> Score:
    return Score(0.0, "It is invalid.") if output == "invalid" else Score(1.0)


def metric(row: Any, output: str) -> Score:
    return Score(1.0) if output == "right" else Score(0.0, "Look again.")


def rows(start: int, count: int) -> list[dict[str, str]]:
    return [{"item": f"item {number}"} for number in range(start, start + count)]


def compiled(script: Script, seed: int, rounds: int, **task_options: Any) -> SelfRefine:
    task = Task("noise", "Answer for the item.", ["item"], metric=metric, **task_options)
    student = SelfRefine(task, dspy.LM("scripted", engine=Engine(script, seed), cache=False), rounds=rounds)
    optimizer = CritiqueOptimizer(task.metric, seed=seed, threads=1)
    return optimizer.compile(student, trainset=rows(0, TRAIN_ROWS), valset=rows(TRAIN_ROWS, DEV_ROWS))


def keeps_a_critic(script: Script, seed: int) -> bool:
    program = compiled(script, seed, rounds=1)
    return program.rounds > 0 and program.policy.critic_reviews


def keeps_nine_points(seed: int) -> bool:
    """Measure the variant's gain on fresh rows whose drafts fail the check, as no other row can change."""
    program = compiled(sampling_model, seed, rounds=3, checks=[is_valid], feedback="checks")
    failing = [row for row in rows(1000, 1000) if row_luck(seed, row["item"]) < INVALID][:FRESH_ROWS]
    return INVALID * run_rows(program, failing, metric, threads=1).score >= 0.09


TESTS: dict[str, Callable[[int], bool]] = {
    # It rewrites 40% of drafts, and a rewrite is as often right as a draft.
    "A critic with no true gain is kept (target: at most 10%)": lambda seed: keeps_a_critic(
        critic_model(0.4, 0.4, 0.6), seed
    ),
    # It fixes 0.4 * 0.5 * 0.8 = 16% of rows, and breaks 0.6 / 6 * 0.2 = 2%.
    "A critic with a true gain of 14 points is kept": lambda seed: keeps_a_critic(critic_model(0.5, 1 / 6, 0.8), seed),
    "Sampling again gains 14 points, and at least 9 are kept": keeps_nine_points,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, default=40, help="the number of seeded compiles in each test")
    trials = parser.parse_args().trials
    print(f"A scripted test of mechanics, with {DEV_ROWS} dev rows.\n")
    print("| Test | Compiles | Share, with its 95% interval |\n|---|---|---|")
    for name, test in TESTS.items():
        count = sum(map(test, range(trials)))
        low, high = binomtest(count, trials).proportion_ci(method="wilson")
        print(f"| {name} | {count} of {trials} | {count / trials:.0%} [{low:.0%}, {high:.0%}] |", flush=True)


if __name__ == "__main__":
    main()
