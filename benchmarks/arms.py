"""The runs behind the published figures. Each returns what `tables.py` needs, with every row's score."""

from collections.abc import Callable
from functools import partial
from typing import Any

import dspy

import redraft
from redraft import Report, Task
from redraft.core.threads import in_order
from redraft.evaluation.report import RowResult
from redraft.evaluation.runner import run_rows
from redraft.models.adapter import ADAPTER
from redraft.models.meter import metering
from redraft.models.metered import MeteredLM

SEARCH_CALLS = 800
ROUNDS = 2
THREADS = 8
REFINE_ROWS = 20
GENERATIONS = 4

Result = dict[str, Any]
Arm = Callable[[Task, MeteredLM, Any], Result]


def compiled(task: Task, model: MeteredLM, on_progress: Any, **options: Any) -> Result:
    options = {"search_calls": SEARCH_CALLS, "rounds": ROUNDS, "baselines": False, **options}
    result = redraft.compile(task, model, threads=THREADS, on_progress=on_progress, **options)
    return {
        "variant": result.variant.to_text(None),
        "search": result.search.model_dump(mode="json"),
        "diagnosis": result.held_out.diagnosis.model_dump(),
        "reports": [report.model_dump(mode="json") for report in result.held_out.reports],
        # Apart from the search, so that every optimizer has a score on the same dev rows.
        "dev_score": run_rows(result.program, task.splits.dev, task.metric, threads=THREADS).score,
    }


def best_of_four(task: Task, model: MeteredLM, on_progress: Any) -> Result:
    program = redraft.load(task, model, method="best-of-n", samples=GENERATIONS)
    report = run_rows(program, task.splits.test, task.metric, threads=THREADS, name="best of 4")
    return {"reports": [report.model_dump(mode="json")]}


def dspy_refine(task: Task, model: MeteredLM, on_progress: Any) -> Result:
    """With our draft prompt, our format and the same check. Its feedback request needs a context of 8,192."""
    assignment = task.assignment(with_checks=True)
    signature = redraft.SelfRefine(task, model).drafter.predict.signature
    rows = task.splits.test[:REFINE_ROWS]
    by_input = {assignment.describe(row): row for row in rows}

    def reward(inputs: dict[str, Any], prediction: dspy.Prediction) -> float:
        return assignment.check(by_input[inputs["task_input"]], prediction.output).value

    # One for each row, as it counts its failures. Made here: it parses source code, which is not thread-safe.
    refines = [dspy.Refine(dspy.Predict(signature), N=GENERATIONS, reward_fn=reward, threshold=1.0) for _ in rows]

    def run(pair: tuple[dict[str, Any], dspy.Refine]) -> RowResult:
        row, refine = pair
        with metering() as meter, dspy.context(lm=model, adapter=ADAPTER):
            try:
                output = getattr(refine(task_input=assignment.describe(row)), "output", None)
            except redraft.RedraftError:
                output = None
        result = RowResult.of(row, assignment.inputs).but(usage=meter.usage)
        if output is None:
            return result.but(status="error", score=0.0)
        return result.but(output=output, score=task.metric(row, output).value)

    report = Report(name="dspy.Refine", rows=tuple(in_order(run, zip(rows, refines, strict=True), THREADS)))
    return {"reports": [report.model_dump(mode="json")]}


_OPTIMIZERS: dict[str, Arm] = {
    "critique": compiled,
    "baselines": partial(compiled, baselines=True),
    **{name: partial(compiled, optimizer=name) for name in ("random-search", "mipro", "gepa")},
}
ARMS: dict[str, dict[str, Arm]] = {
    "hard8": {
        **_OPTIMIZERS,
        "critique-half-calls": partial(compiled, search_calls=SEARCH_CALLS // 2),
        "critique-seed-1": partial(compiled, seed=1),
        "critique-seed-2": partial(compiled, seed=2),
        "critique-checks": partial(compiled, feedback="checks", rounds=GENERATIONS - 1),
        "best-of-4": best_of_four,
        "dspy-refine": dspy_refine,
    },
    "svamp": _OPTIMIZERS,
}
