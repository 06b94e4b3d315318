"""redraft and DSPy's GEPA on a simulated strong model, which has to learn twelve hidden house rules.

    python benchmarks/strong_model.py [--seeds 3] [--out benchmarks/results/strong-model/scores.json]
    python benchmarks/strong_model.py --stored

This is a test of the searches' mechanics. No model is called, and it is no evidence of quality with any real model.

A ticket mentions some of twelve topics, and a reply takes one of four actions for each. Each topic has one right
action, which no prompt states, and a reply scores the share of its actions that are right. There are no labels.
Both optimizers get the same writer and the same reflection (`reflect`), each through its own prompts.
"""

import argparse
import itertools
import json
import logging
import math
import random
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple

import dspy
from dspy import lm15
from scipy.stats import t

from redraft import Budget, CritiqueOptimizer, Score, SelfRefine, Task
from redraft.models import context
from redraft.models.dspy_internals import request_kwargs

NOTICE = "A simulated model: a test of mechanics, and no evidence of quality."
STORED = Path(__file__).parent / "results/strong-model/scores.json"
BRIEF = "Reply to the ticket with one action for each of its topics."
TOPICS = ("billing", "delivery", "login", "damage", "invoice", "outage")
TOPICS += ("privacy", "warranty", "renewal", "fraud", "customs", "recall")
# The share of tickets that mention each topic, from 40% down to 5%.
FREQUENCIES = [0.4 * (0.05 / 0.4) ** (n / 11) for n in range(12)]
ACTIONS = ("refund", "escalate", "apologise", "explain")
MOST_TOPICS = 5
TRAIN_ROWS, DEV_ROWS, TEST_ROWS = 100, 40, 200
# How often the model follows a stated rule, and how often it imitates an example where no rule is stated.
OBEDIENCE, IMITATION = 0.9, 0.7
# How often a reflection overlooks what its evidence shows, and how often it writes down a wrong action.
OVERLOOKED, WRONG = 0.1, 0.15
# A reflection's trust in a current rule, and the belief above which it writes a rule or below which it drops one.
TRUST, SURE, DOUBTFUL = 0.85, 0.6, 0.3
RULE = "For a ticket about {}, always {}."
STATED, TAKEN = re.compile(r"about (\w+), always (\w+)\."), re.compile(r"(\w+)=(\w+)")
# An action for each of some topics.
Actions = dict[str, str]


class Evidence(NamedTuple):
    """Scored replies to one ticket, with the right actions that the feedback on them names."""

    replies: list[tuple[Actions, float]]
    told: Actions


def reflect(rules: Actions, cases: list[Evidence], rng: random.Random) -> Actions:
    """Return the revised rules. It reasons from feedback and from scores alike, by Bayes' rule, and then errs."""
    beliefs = {topic: dict.fromkeys(ACTIONS, 1 / len(ACTIONS)) for topic in TOPICS}
    for topic, action in rules.items():
        beliefs[topic] = {other: TRUST if other == action else (1 - TRUST) / 3 for other in ACTIONS}
    # The cases that are easiest to read come first, so that they help with the others.
    for replies, told in sorted(cases, key=lambda case: len(case.replies[0][0]) - len(case.told)):
        topics = list(replies[0][0])
        weights: dict[str, Counter[str]] = defaultdict(Counter)
        for guess in itertools.product(*([told[topic]] if topic in told else ACTIONS for topic in topics)):
            truth = dict(zip(topics, guess, strict=True))
            if all(abs(share_right(reply, truth) - score) < 0.01 for reply, score in replies):
                weight = math.prod(beliefs[topic][action] for topic, action in truth.items())
                for topic, action in truth.items():
                    weights[topic][action] += weight
        beliefs |= {topic: {one: own[one] / own.total() for one in ACTIONS} for topic, own in weights.items()}
    revised = dict(rules)
    for topic, belief in beliefs.items():
        best = max(belief, key=belief.__getitem__)
        if best == rules.get(topic) or rng.random() < OVERLOOKED:
            continue
        if belief[best] > SURE:
            revised[topic] = rng.choice([one for one in ACTIONS if one != best]) if rng.random() < WRONG else best
        elif topic in rules and belief[rules[topic]] < DOUBTFUL:
            del revised[topic]
    return revised


def share_right(reply: Actions, truth: Actions) -> float:
    return fmean(reply.get(topic) == action for topic, action in truth.items())


def as_rules(rules: Actions) -> list[str]:
    return [RULE.format(*rule) for rule in rules.items()]


def stated(text: str) -> Actions:
    return dict(STATED.findall(text))


def taken(text: str) -> Actions:
    return dict(TAKEN.findall(text))


def written(actions: Actions) -> str:
    return "; ".join(f"{topic}={action}" for topic, action in actions.items())


def topics_in(text: str) -> list[str]:
    return re.findall(r"Ticket \d+ mentions ([\w ]+)\.", text)[-1].split(" and ")


class Engine:
    """The simulated model. A greedy request always gets the same reply, and is counted once, as a cache would."""

    def __init__(self, seed: int) -> None:
        self.seed, self.asked, self.calls, self.words = seed, Counter[str](), 0, 0

    def complete(self, request: Any) -> lm15.Response:
        messages = request_kwargs(request, "chat")["messages"]
        key = f"{self.seed} {messages} {request.config.temperature}"
        self.asked[key] += 1
        number = self.asked[key] if request.config.temperature else 1
        reply = self.reply(messages, random.Random(f"{key} {number}"))
        read, wrote = sum(len(message["content"].split()) for message in messages), len(reply.split())
        if number == self.asked[key]:
            self.calls, self.words = self.calls + 1, self.words + read + wrote
        message, usage = lm15.Message.assistant([lm15.TextPart(reply)]), lm15.Usage(read, wrote)
        return lm15.Response(id=None, model=request.model, message=message, finish_reason="stop", usage=usage)

    def reply(self, messages: list[dict[str, Any]], rng: random.Random) -> str:
        system, last, step = messages[0]["content"], messages[-1]["content"], context.current().step
        if "new_instruction" in system:
            return reflect_for_gepa(last, rng)
        if step == "reflect":
            return reflect_for_redraft(last, rng)
        examples = " ".join(message["content"] for message in messages if message["role"] == "assistant")
        rules, topics = stated(examples) | stated(system), topics_in(last)
        draft = taken(last.rpartition("Draft: ")[2].partition("\n")[0])
        if step == "critique":
            broken = [topic for topic in topics if topic in rules and draft.get(topic) != rules[topic]]
            found = as_rules({topic: rules[topic] for topic in broken if rng.random() < OBEDIENCE})
            return json.dumps({"verdict": "revise" if found else "approve", "feedback": " ".join(found)})
        rules, shown = rules | stated(last), taken(examples)

        def action(topic: str) -> str:
            if topic in rules and rng.random() < OBEDIENCE:
                return rules[topic]
            if topic in draft:
                return draft[topic]
            imitates = topic not in rules and topic in shown and rng.random() < IMITATION
            return shown[topic] if imitates else rng.choice(ACTIONS)

        text = written({topic: action(topic) for topic in topics})
        return f"<reply>{text}</reply>" if "<reply>" in system else text


def reflect_for_gepa(prompt: str, rng: random.Random) -> str:
    _, current, examples = re.split(r"\[\[ ## (?:current_instruction|examples_with_feedback) ## \]\]\n", prompt)
    cases = []
    for example in json.JSONDecoder().raw_decode(examples)[0]:
        score = float(re.findall(r"score of (\d[.\d]*\d)", example["Feedback"])[0])
        cases.append(Evidence([(taken(example["Generated Outputs"]["reply"]), score)], stated(example["Feedback"])))
    return json.dumps({"new_instruction": "\n".join([BRIEF, *as_rules(reflect(stated(current), cases, rng))])})


def reflect_for_redraft(prompt: str, rng: random.Random) -> str:
    current, *shown = prompt.split("<case>")
    rules, cases = stated(current), []
    for case in (dict(re.findall(r"<(\w+)>(.*?)</\1>", text, re.S)) for text in shown):
        pairs = [pair for pair in (("draft", "score"), ("another_draft", "its_score")) if pair[0] in case]
        replies = [(taken(case[text]), float(case[score].split()[0])) for text, score in pairs]
        cases.append(Evidence(replies, stated(case.get("feedback", ""))))
    revised = reflect(rules, cases, rng)
    new = {topic: action for topic, action in revised.items() if rules.get(topic) != action}
    if "Current rules:" not in current:  # The request is for the critic's instructions.
        return " ".join(as_rules(new)) or "Check each topic."
    numbers = {topic: int(number) for number, topic in re.findall(r"^(\d+)\. .*about (\w+),", current, re.M)}
    return json.dumps(
        {
            "add": as_rules({topic: action for topic, action in new.items() if topic not in rules}),
            "change": [{"number": numbers[one], "rule": RULE.format(one, new[one])} for one in new if one in rules],
            "remove": [number for topic, number in numbers.items() if topic not in revised],
        }
    )


class World:
    """One seed's house rules, tickets, metric and model."""

    def __init__(self, seed: int, *, gives_feedback: bool) -> None:
        rng, self.seed, self.gives_feedback = random.Random(seed), seed, gives_feedback
        self.house = {topic: rng.choice(ACTIONS) for topic in TOPICS}
        rows: list[dict[str, str]] = []
        while len(rows) < TRAIN_ROWS + DEV_ROWS + TEST_ROWS:
            topics = [topic for topic, share in zip(TOPICS, FREQUENCIES, strict=True) if rng.random() < share]
            if 0 < len(topics) <= MOST_TOPICS:
                rows.append({"ticket": f"Ticket {len(rows)} mentions {' and '.join(topics)}."})
        self.train, self.dev, self.test = rows[:TRAIN_ROWS], rows[TRAIN_ROWS:-TEST_ROWS], rows[-TEST_ROWS:]
        self.engine = Engine(seed)
        self.lm = dspy.LM("simulated", engine=self.engine, cache=False, temperature=0.0)

    def metric(self, row: Any, output: str) -> Score:
        truth, reply = {topic: self.house[topic] for topic in topics_in(row["ticket"])}, taken(output)
        missed = {topic: action for topic, action in truth.items() if reply.get(topic) != action}
        return Score(share_right(reply, truth), " ".join(as_rules(missed)) * self.gives_feedback)

    def measure(self, answer: Callable[[dict[str, str]], str]) -> dict[str, float]:
        """Return the calls that the search made, and its result's score and cost on the test rows."""
        calls, words = self.engine.calls, self.engine.words
        score = fmean(self.metric(row, answer(row)).value for row in self.test)
        return {
            "score": round(100 * score, 3),
            "search_calls": calls,
            "calls_per_row": (self.engine.calls - calls) / TEST_ROWS,
            "words_per_row": (self.engine.words - words) / TEST_ROWS,
        }


def with_redraft(world: World, calls: int, **settings: Any) -> dict[str, float]:
    task = Task("tickets", BRIEF, ["ticket"], metric=world.metric)
    optimizer = CritiqueOptimizer(task.metric, budget=Budget(max_calls=calls), seed=world.seed, threads=1)
    program = optimizer.compile(SelfRefine(task, world.lm, **settings), trainset=world.train, valset=world.dev)
    return world.measure(lambda row: program(**row).output)


def with_gepa(world: World, calls: int, **options: Any) -> dict[str, float]:
    def metric(example: Any, prediction: Any, trace: Any = None, pred_name: Any = None, pred_trace: Any = None) -> Any:
        score = world.metric(example, prediction.reply)
        return dspy.Prediction(score=score.value, feedback=f"It got a score of {score.value:.2f}. {score.feedback}")

    train, dev = ([dspy.Example(**row).with_inputs("ticket") for row in rows] for rows in (world.train, world.dev))
    # GEPA's own budget also counts repeated requests, which are free for both optimizers here.
    stop = {"stop_callbacks": lambda state: world.engine.calls >= calls}
    options |= {"reflection_lm": world.lm.copy(temperature=1.0), "seed": world.seed, "num_threads": 1}
    optimizer = dspy.GEPA(metric, max_metric_calls=10 * calls, gepa_kwargs=stop, **options)
    with dspy.context(lm=world.lm), redirect_stdout(StringIO()), redirect_stderr(StringIO()):
        student = dspy.Predict(dspy.Signature("ticket -> reply", BRIEF))
        program = optimizer.compile(student, trainset=train, valset=dev)
        return world.measure(lambda row: program(**row).reply)


ARMS: dict[str, Callable[[World], dict[str, float]]] = {
    "GEPA, 400 calls": lambda world: with_gepa(world, 400),
    "GEPA, 1,200 calls": lambda world: with_gepa(world, 1200),
    "GEPA, 1,200 calls, minibatches of 8": lambda world: with_gepa(world, 1200, reflection_minibatch_size=8),
    "redraft, 400 calls, no rounds": lambda world: with_redraft(world, 400, rounds=0),
    "redraft, 400 calls": lambda world: with_redraft(world, 400),
}
METRICS = {"Feedback": True, "A number alone": False}


def with_interval(values: list[float], shown: Callable[[float], str]) -> str:
    """Return the mean over the seeds, with its 95% t interval."""
    mean, margin = fmean(values), t.ppf(0.975, len(values) - 1) * stdev(values) / math.sqrt(len(values))
    return f"{shown(mean)} [{shown(mean - margin)}, {shown(mean + margin)}]"


def table(results: dict[str, dict[str, list[dict[str, float]]]]) -> str:
    lines = [
        "| The metric gives | Optimizer | Score | Errors, over the best GEPA's | Search calls | Calls a row |",
        "|---|---|--:|--:|--:|--:|",
    ]
    for kind, arms in results.items():
        scores = {name: [run["score"] for run in runs] for name, runs in arms.items()}
        best = max((own for name, own in scores.items() if name.startswith("GEPA")), key=fmean)
        for name, runs in arms.items():
            # Half a wrong row is added on both sides, so that a perfect score has a ratio.
            errors = [[100 - score + 50 / TEST_ROWS for score in own] for own in (scores[name], best)]
            logs = [math.log(own / theirs) for own, theirs in zip(*errors, strict=True)]
            ratio = with_interval(logs, lambda value: f"{math.exp(value):.2f}") if "redraft" in name else ""
            score = with_interval(scores[name], lambda value: f"{min(100, max(0, value)):.1f}")
            calls, per_row = (fmean(run[cost] for run in runs) for cost in ("search_calls", "calls_per_row"))
            lines.append(f"| {kind} | {name} | {score} | {ratio} | {calls:.0f} | {per_row:.1f} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=3, choices=range(2, 101), metavar="N", help="at least 2")
    parser.add_argument("--out", type=Path, help="the file for each seed's numbers")
    parser.add_argument("--stored", action="store_true", help="print the table of the stored numbers, and run nothing")
    arguments = parser.parse_args()
    logging.getLogger("dspy").setLevel(logging.WARNING)
    if arguments.stored:
        results = json.loads(STORED.read_text())["results"]
    else:
        results = {
            kind: {
                name: [arm(World(seed, gives_feedback=gives_feedback)) for seed in range(arguments.seeds)]
                for name, arm in ARMS.items()
            }
            for kind, gives_feedback in METRICS.items()
        }
    if arguments.out:
        arguments.out.parent.mkdir(parents=True, exist_ok=True)
        arguments.out.write_text(json.dumps({"notice": NOTICE, "results": results}, indent=1) + "\n")
    print(f"{NOTICE}\n\n{table(results)}")


if __name__ == "__main__":
    main()
