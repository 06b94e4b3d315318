"""What a DSPy user would do with a task's rows, labels, metric, checks and brief, and no redraft loop.

Every call goes through our meter and journal, so a repeated request is free for a peer as it is for us.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import dspy

from redraft import Report, Task
from redraft.core.errors import BadReplyError, BudgetSpentError, ContextOverflowError, ModelError, RedraftError
from redraft.core.text import as_text
from redraft.core.threads import in_order
from redraft.core.value import Row
from redraft.evaluation.report import RowResult
from redraft.models.adapter import ADAPTER
from redraft.models.meter import Meter, metering
from redraft.models.metered import MeteredLM
from redraft.tasks.scorer import run_checks

ADAPTERS = {"lean": ADAPTER, "chat": dspy.ChatAdapter(), "xml": dspy.XMLAdapter(), "json": dspy.JSONAdapter()}
ADAPTER_ROWS = 24
ADAPTER_EXAMPLES = 8
# From more than our own drafter may have, downwards, until this many in a row have scored below the best.
EXAMPLE_COUNTS, PATIENCE = (64, 48, 32, 16, 8, 4, 0), 2
SAMPLES = 4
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


@dataclass
class Peers:
    task: Task
    model: MeteredLM
    threads: int
    adapter: str = "lean"
    outages: list[Exception] = field(default_factory=list)

    def few_shot(self, count: int) -> dspy.Module:
        definition = self.task.definition
        fields = {name: (str, dspy.InputField()) for name in definition.inputs}
        signature = dspy.make_signature(fields | {self._label: (str, dspy.OutputField())}, definition.brief)
        predict = dspy.Predict(signature, max_tokens=definition.reply_tokens + MARKUP_TOKENS)
        program = Answer(predict, self.outages.append)
        return dspy.LabeledFewShot(count).compile(program, trainset=self._examples(self.task.splits.train))

    def counts_that_fit(self) -> Iterator[int]:
        """Of examples, the most first. One that overflows the context costs a call."""
        counts = dict.fromkeys(min(count, len(self.task.splits.train)) for count in EXAMPLE_COUNTS)
        return (count for count in counts if self._fits(self.few_shot(count)))

    def try_few_shot(self, meter: Meter) -> dict[int, float]:
        """The dev score of each count of examples that was tried."""
        dev, scores = self.task.splits.dev, dict[int, float]()
        for count in self.counts_that_fit():
            scores[count] = self.report("", self.few_shot(count), dev).score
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

    def with_checks(self, program: dspy.Module) -> dict[str, Callable[..., Any]]:
        """`dspy.BestOfN` samples even its first try, which costs a small model points. So it also gets a greedy one."""

        def reward(inputs: Row, prediction: dspy.Prediction | None) -> float:
            return run_checks(self.task.checks, inputs, prediction[self._label]).value if prediction else -1.0

        def best_of(samples: int, inputs: Row) -> dspy.Prediction | None:
            # A new one for each row, as it counts its failures.
            return dspy.BestOfN(program, samples, reward, threshold=1.0, fail_count=2 * samples)(**inputs)

        def greedy_first(**inputs: Any) -> dspy.Prediction | None:
            first = _tried(program, inputs)
            if reward(inputs, first) == 1:
                return first
            return max(first, best_of(SAMPLES - 1, inputs), key=lambda prediction: reward(inputs, prediction))

        return {"BestOfN": lambda **inputs: best_of(SAMPLES, inputs), "greedy, then BestOfN": greedy_first}

    def report(self, name: str, program: Callable[..., Any], rows: Sequence[Row]) -> Report:
        def run(row: Row) -> RowResult:
            result = RowResult.of(row, self.task.definition.inputs)
            with metering() as meter:
                prediction = _tried(program, result.inputs)
            self.require_no_outage()
            if prediction is None:
                return result.but(status="error", score=0.0, usage=meter.usage)
            output = prediction[self._label]
            return result.but(output=output, score=self.task.metric(row, output).value, usage=meter.usage)

        with self._context():
            return Report(name=name, rows=tuple(in_order(run, rows, self.threads)))

    def require_no_outage(self) -> None:
        if self.outages:
            raise ModelError(f"a call failed, which would lower a peer's score: {self.outages[0]}. Run this again.")

    @property
    def _label(self) -> str:
        return str(self.task.definition.label)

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
        inputs = self.task.definition.inputs
        texts = [{name: as_text(row[name]) for name in (*inputs, self._label)} for row in rows]
        return [dspy.Example(text).with_inputs(*inputs) for text in texts]

    def _metric(
        self, gold: dspy.Example, prediction: Any, trace: Any = None, pred_name: Any = None, pred_trace: Any = None
    ) -> dspy.Prediction:
        """GEPA reflects on train rows alone, where it is told all that we know: the messages and the label."""
        output = prediction[self._label]
        score = self.task.metric(gold.toDict(), output)
        if score.passed:
            return dspy.Prediction(score=1.0, feedback="Right.")
        checked = run_checks(self.task.checks, gold.inputs().toDict(), output)
        notes = [score.feedback, checked.feedback, f"The right answer is: {gold[self._label]}"]
        return dspy.Prediction(score=score.value, feedback="\n".join(dict.fromkeys(filter(None, notes))))


def _tried(program: Callable[..., Any], inputs: Row) -> dspy.Prediction | None:
    try:
        return program(**inputs)
    except OWN_FAULTS:
        return None
