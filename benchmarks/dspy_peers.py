"""What a DSPy user would do with a task's rows, labels, metric, checks and brief, and no redraft loop.

Every call goes through our meter and journal, so a repeated request is free for a peer as it is for us.
"""

import functools
import json
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

import dspy
import numpy as np
from pydantic import create_model
from pydantic_core import to_jsonable_python

from redraft import Report, Task
from redraft.core.errors import BadReplyError, BudgetSpentError, ContextOverflowError, ModelError, RedraftError
from redraft.core.text import as_text
from redraft.core.threads import in_order
from redraft.core.value import Row
from redraft.evaluation.row_result import RowResult
from redraft.models.adapter import ADAPTER
from redraft.models.meter import Meter, metering
from redraft.models.metered import MeteredLM
from redraft.tasks.scorer import run_checks

ADAPTERS = {"lean": ADAPTER, "chat": dspy.ChatAdapter(), "xml": dspy.XMLAdapter(), "json": dspy.JSONAdapter()}
# From more than our own drafter may have, downwards, until this many in a row have scored below the best.
EXAMPLE_COUNTS, PATIENCE = (64, 48, 32, 16, 8, 4, 0), 2
SAMPLES = 4
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
# Room for an adapter's markup around the task's own reply, and for an optimizer's proposals.
MARKUP_TOKENS = 32
PROPOSAL_TOKENS = 1024
NO_ERROR_LIMIT = 10**6
# These are the peer's own failures, and score 0. Any other is the server's.
OWN_FAULTS = (BadReplyError, BudgetSpentError, ContextOverflowError, dspy.AdapterParseError)


class Answer(dspy.Module):
    """One plain predictor. DSPy scores any exception as 0, so an outage is also handed to `on_outage`."""

    def __init__(self, predict: dspy.Predict, on_outage: Callable[[Exception], None]) -> None:
        self.predict, self.on_outage = predict, on_outage

    def forward(self, **inputs: Any) -> dspy.Prediction:
        try:
            return self.predict(**inputs)
        except RedraftError as error:
            if not isinstance(error, OWN_FAULTS):
                self.on_outage(error)
            raise


class Nearest(dspy.Module):
    """A `KNNFewShot` program that can be sampled. By itself it ignores the model that `BestOfN` sets."""

    def __init__(self, predict: dspy.Predict, compiled: dspy.Module) -> None:
        self.predict, self.run = predict, lambda inputs: compiled(**inputs)

    def forward(self, **inputs: Any) -> dspy.Prediction:
        with dspy.context(lm=self.predict.lm or dspy.settings.lm):
            return self.run(inputs)


def label_type(task: Task, classes: Sequence[str]) -> Any:
    """Return a Literal of the classes, a model with the keys of the train labels, or `None` for plain text."""
    labels = [row[task.definition.label] for row in task.splits.train]
    if not all(isinstance(label, dict) for label in labels):
        return Literal[tuple(classes)] if classes else None
    # The model is lenient, so that one wrong part of a reply does not cost a peer the whole row.
    fields = {key: (type(value) | None, None) for label in labels for key, value in label.items()}
    return create_model("Label", __config__={"extra": "allow", "coerce_numbers_to_str": True}, **fields)


@functools.cache
def embedder() -> dspy.Embedder:
    """Return the sentence embedder, whose vectors are the normalized mean of a text's token vectors."""
    from transformers import pipeline  # It needs the train extra.

    extract, lock = pipeline("feature-extraction", EMBEDDER, device="cpu"), threading.Lock()

    @functools.cache
    def embed(text: str) -> np.ndarray:
        with lock:
            vector = np.mean(extract(text)[0], axis=0)
        return vector / np.linalg.norm(vector)

    return dspy.Embedder(lambda texts: [embed(text) for text in texts], caching=False)


@dataclass
class Peers:
    task: Task
    model: MeteredLM
    threads: int
    adapter: str = "lean"
    output_type: Any = str
    outages: list[Exception] = field(default_factory=list)

    def few_shot(self, count: int) -> dspy.Module:
        return dspy.LabeledFewShot(count).compile(self._student(), trainset=self._examples(self.task.splits.train))

    def nearest(self, count: int) -> dspy.Module:
        """Return `KNNFewShot` with the neighbours' own labels. By default it would replace four with the model's."""
        train, student = self._examples(self.task.splits.train), self._student()
        optimizer = dspy.KNNFewShot(count, train, embedder(), max_bootstrapped_demos=0, max_labeled_demos=count)
        return Nearest(student.predict.deepcopy(), optimizer.compile(student))

    def counts_that_fit(self) -> Iterator[int]:
        """Of examples, the most first. One that overflows the context costs a call."""
        counts = dict.fromkeys(min(count, len(self.task.splits.train)) for count in EXAMPLE_COUNTS)
        return (count for count in counts if self._fits(self.few_shot(count)))

    def try_few_shot(self, meter: Meter) -> dict[int, float]:
        """The dev score of each count of examples that was tried."""
        dev, scores = self.task.splits.dev, dict[int, float]()
        for count in self.counts_that_fit():
            scores[count] = self.report(self.few_shot(count), dev).score
            is_falling = max([*scores.values()][-PATIENCE:]) < max(scores.values())
            if is_falling or meter.spent.calls + len(dev) > meter.budget.max_calls:
                break
        return scores

    def mipro(self, start: dspy.Module, meter: Meter) -> dspy.Module:
        """Its presets need thousands of calls, so its sizes are fitted to the budget."""
        dev, candidates, trials_between_full_runs = self._examples(self.task.splits.dev), 6, 3
        batch = max(1, len(dev) // 4)
        # Bootstrapping and proposing take about ten calls a candidate. A full run reuses a batch's replies.
        left = meter.budget.max_calls - 10 * candidates - len(dev)
        rounds = max(1, left // (trials_between_full_runs * batch + len(dev) - batch))
        with self._context():
            return dspy.MIPROv2(
                lambda example, prediction, trace=None: self._metric(example, prediction).score,
                prompt_model=self.model.copy(max_tokens=PROPOSAL_TOKENS),
                auto=None,
                num_candidates=candidates,
                max_labeled_demos=max(len(start.predict.demos), 4),
                metric_threshold=1.0,
                num_threads=self.threads,
                max_errors=NO_ERROR_LIMIT,
            ).compile(
                start,
                trainset=self._examples(self.task.splits.train),
                valset=dev,
                num_trials=rounds * trials_between_full_runs,
                minibatch_size=batch,
                minibatch_full_eval_steps=trials_between_full_runs,
                # It would show the model this file, which says nothing about the task.
                program_aware_proposer=False,
            )

    def gepa(self, start: dspy.Module, meter: Meter) -> dspy.Module:
        """It stops when another candidate could not be tried on a batch and then on dev."""
        dev, batch = self._examples(self.task.splits.dev), 4
        last_start = meter.budget.max_calls - len(dev) - 2 * batch - 1
        with self._context():
            return dspy.GEPA(
                self._metric,
                # Its own budget also counts repeated requests, which are free here.
                max_metric_calls=3 * meter.budget.max_calls,
                gepa_kwargs={"stop_callbacks": lambda state: meter.spent.calls > last_start},
                reflection_lm=self.model.copy(temperature=1.0, max_tokens=PROPOSAL_TOKENS),
                reflection_minibatch_size=batch,
                add_format_failure_as_feedback=True,
                num_threads=self.threads,
            ).compile(start, trainset=self._examples(self.task.splits.train), valset=dev)

    def forms(self, name: str, program: dspy.Module) -> dict[str, Callable[..., Any]]:
        """Return the program alone, in `BestOfN` and with `majority`. The forms share their samples.

        `dspy.BestOfN` samples even its first try, which costs a small model points. So it also gets a greedy one.
        """

        def reward(inputs: Row, prediction: dspy.Prediction | None) -> float:
            return run_checks(self.task.checks, inputs, self._output(prediction)).value if prediction else -1.0

        def best_of(samples: int, inputs: Row) -> dspy.Prediction | None:
            # A new one for each row, as it counts its failures.
            return dspy.BestOfN(program, samples, reward, threshold=1.0, fail_count=2 * samples)(**inputs)

        def greedy_first(**inputs: Any) -> dspy.Prediction | None:
            first = _tried(program, inputs)
            if reward(inputs, first) == 1:
                return first
            return max(first, best_of(SAMPLES - 1, inputs), key=lambda prediction: reward(inputs, prediction))

        def majority(inputs: Row, *, is_checked: bool) -> dspy.Prediction | None:
            votes = [_tried(program, inputs)]  # A tie goes to the first vote, which is the greedy one.
            for sample in range(SAMPLES):
                with dspy.context(lm=self.model.copy(rollout_id=sample, temperature=1.0)):
                    votes.append(_tried(program, inputs))
            rewards = [reward(inputs, vote) if is_checked else 0 for vote in votes]
            votes = [vote for vote, own in zip(votes, rewards, strict=True) if vote and own == max(rewards)]
            return dspy.majority(votes, normalize=_canonical) if votes else None

        return {
            name: program,
            f"{name}, BestOfN": lambda **inputs: best_of(SAMPLES, inputs),
            f"{name}, greedy, then BestOfN": greedy_first,
            f"{name}, majority": lambda **inputs: majority(inputs, is_checked=False),
            f"{name}, majority after the checks": lambda **inputs: majority(inputs, is_checked=True),
        }

    def report(self, program: Callable[..., Any], rows: Sequence[Row]) -> Report:
        return self.reports({"": program}, rows)[0]

    def reports(self, programs: Mapping[str, Callable[..., Any]], rows: Sequence[Row]) -> list[Report]:
        """Score the programs. All of them take a row in turn, while the engine still has its prompt cached."""

        def run(program: Callable[..., Any], row: Row) -> RowResult:
            result = RowResult.of(row, self.task.definition.inputs)
            with metering() as meter:
                prediction = _tried(program, result.inputs)
            self.require_no_outage()
            if prediction is None:
                return result.but(status="error", score=0.0, usage=meter.usage)
            output = self._output(prediction)
            return result.but(output=output, score=self.task.metric(row, output).value, usage=meter.usage)

        with self._context():
            results = list(in_order(lambda row: [run(one, row) for one in programs.values()], rows, self.threads))
        return [Report(name=name, rows=own) for name, own in zip(programs, zip(*results, strict=True), strict=True)]

    def require_no_outage(self) -> None:
        if self.outages:
            raise ModelError(f"a call failed, which would lower a peer's score: {self.outages[0]}. Run this again.")

    @property
    def _label(self) -> str:
        return str(self.task.definition.label)

    def _student(self) -> dspy.Module:
        definition, row = self.task.definition, self.task.splits.train[0]
        fields = {name: (type(row[name]), dspy.InputField()) for name in definition.inputs}
        fields[self._label] = (self.output_type, dspy.OutputField())
        signature = dspy.make_signature(fields, definition.brief)
        return Answer(dspy.Predict(signature, max_tokens=definition.reply_tokens + MARKUP_TOKENS), self.outages.append)

    def _output(self, prediction: dspy.Prediction) -> str:
        return as_text(to_jsonable_python(prediction[self._label], exclude_none=True))

    def _fits(self, program: dspy.Module) -> bool:
        try:
            with self._context(), suppress(BadReplyError, dspy.AdapterParseError):
                program(**self._examples(self.task.splits.dev)[0].inputs())
        except ContextOverflowError:
            return False
        return True

    def _context(self) -> Any:
        return dspy.context(lm=self.model, adapter=ADAPTERS[self.adapter])

    def _examples(self, rows: Sequence[Row]) -> list[dspy.Example]:
        inputs, label = self.task.definition.inputs, self._label
        shown = [row | {label: as_text(row[label])} if self.output_type is str else row for row in rows]
        return [dspy.Example({name: row[name] for name in (*inputs, label)}).with_inputs(*inputs) for row in shown]

    def _metric(
        self, gold: dspy.Example, prediction: Any, trace: Any = None, pred_name: Any = None, pred_trace: Any = None
    ) -> dspy.Prediction:
        """GEPA reflects on train rows alone, where it is told all that we know: the messages and the label."""
        inputs, output, splits = gold.inputs().toDict(), self._output(prediction), self.task.splits
        # The metric may read columns that an example does not have, such as hidden tests.
        row = next(row for row in (*splits.train, *splits.dev) if all(row[name] == inputs[name] for name in inputs))
        score = self.task.metric(row, output)
        if score.passed:
            return dspy.Prediction(score=1.0, feedback="Right.")
        checked = run_checks(self.task.checks, inputs, output)
        notes = [score.feedback, checked.feedback, f"The right answer is: {as_text(row[self._label])}"]
        return dspy.Prediction(score=score.value, feedback="\n".join(dict.fromkeys(filter(None, notes))))


def _canonical(output: Any) -> str:
    """Return an output as a vote. DSPy's own default drops punctuation, and so would merge different patterns."""
    with suppress(ValueError, TypeError):
        output = json.loads(output)
    return json.dumps(to_jsonable_python(output, exclude_none=True), sort_keys=True)


def _tried(program: Callable[..., Any], inputs: Row) -> dspy.Prediction | None:
    try:
        return program(**inputs)
    except OWN_FAULTS:
        return None
