"""The runs behind the published figures. Each returns what `tables.py` needs, with every row's score."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import dspy

import redraft
from redraft import Report, Task
from redraft.core.files import home
from redraft.core.threads import in_order
from redraft.evaluation.report import RowResult
from redraft.evaluation.runner import run_rows
from redraft.jobs.compile import Compiled
from redraft.models.adapter import ADAPTER
from redraft.models.meter import metering
from redraft.models.metered import MeteredLM
from redraft.optimizers.baselines import GENERIC, baselines_of
from redraft.optimizers.candidates import Candidate
from redraft.optimizers.compare import best_depth, decide
from redraft.optimizers.critique import calibrated
from redraft.optimizers.drafter import draft_dev_rows
from redraft.optimizers.optimizer import Optimizer
from redraft.optimizers.trials import Trials
from redraft.programs.program import Program
from redraft.programs.registry import METHODS
from redraft.programs.steps.tools import Documents
from redraft.programs.steps.writers import Drafter

SEARCH_CALLS = 800
RACE_CALLS = 1200
ROUNDS = 2
THREADS = 8
REFINE_ROWS = 20
GENERATIONS = 4
CALLS_PER_ROW = 16
# Where `run.py` puts XQuAD's passages for the search tool.
DOCUMENTS = "xquad-documents"

SEVEN_TASKS = ["constrained", "acronym", "sentiment", "dialogue", "math", "code-speed", "readability"]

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


def our_compile(task: Task, model: MeteredLM, on_progress: Any) -> Compiled:
    """That of the `critique` arm, whose calls the journal has if that has run."""
    options = {"search_calls": SEARCH_CALLS, "rounds": ROUNDS, "baselines": False, "limit": 1, "track": False}
    return redraft.compile(task, model, threads=THREADS, on_progress=on_progress, **options)


def generic_feedback(task: Task, model: MeteredLM, on_progress: Any) -> Result:
    """The quickest of the `baselines` arm's three, alone."""
    tuned = our_compile(task, model, on_progress).program
    program = baselines_of(tuned, tuned, drafts_worth=1)[GENERIC]
    report = run_rows(program, task.splits.test, task.metric, threads=THREADS, name="generic feedback")
    return {"reports": [report.model_dump(mode="json")]}


def best_of_four(task: Task, model: MeteredLM, on_progress: Any) -> Result:
    program = redraft.load(task, model, method="best-of-n", samples=GENERATIONS)
    report = run_rows(program, task.splits.test, task.metric, threads=THREADS, name="best of 4")
    return {"reports": [report.model_dump(mode="json")]}


def result_of(task: Task, row: dict[str, Any], write: Callable[[], str | None]) -> RowResult:
    """The score and cost of a baseline that is not one of our programs."""
    with metering() as meter:
        try:
            output = write()
        except redraft.RedraftError:
            output = None
    result = RowResult.of(row, task.spec(with_checks=False).inputs).but(usage=meter.usage)
    if output is None:
        return result.but(status="error", score=0.0)
    return result.but(output=output, score=task.metric(row, output).value)


def dspy_refine(task: Task, model: MeteredLM, on_progress: Any) -> Result:
    """With our draft prompt, our format and the same check. Its feedback request needs a context of 8,192."""
    spec = task.spec(with_checks=True)
    signature = redraft.SelfRefine(task, model).drafter.predict.signature
    rows = task.splits.test[:REFINE_ROWS]

    def reward(inputs: dict[str, Any], prediction: dspy.Prediction) -> float:
        return spec.check(inputs, prediction.output).value

    # One for each row, as it counts its failures. Made here: it parses source code, which is not thread-safe.
    refines = [dspy.Refine(dspy.Predict(signature), N=GENERATIONS, reward_fn=reward, threshold=1.0) for _ in rows]

    def run(pair: tuple[dict[str, Any], dspy.Refine]) -> RowResult:
        row, refine = pair
        with dspy.context(lm=model, adapter=ADAPTER):
            return result_of(task, row, lambda: getattr(refine(**spec.inputs_of(row)), "output", None))

    report = Report(name="dspy.Refine", rows=tuple(in_order(run, zip(rows, refines, strict=True), THREADS)))
    return {"reports": [report.model_dump(mode="json")]}


class Calibration(Optimizer):
    """The last stage of a compile alone, so that a method keeps the prompts that its rivals have."""

    name = "calibration"

    def stages(self, student: Program) -> list[str]:
        return ["depth"]

    def search_for(self, student: Program, trials: Trials) -> Candidate:
        draft_dev_rows(trials, drafter := Candidate("the draft alone", {"rounds": 0}))
        trials.begin("depth", "Choosing the number of rounds on dev rows")
        method = best_depth(trials, calibrated(trials, Candidate(student.name)), student.rounds)
        return decide(trials, "final", method, [drafter]) if method else drafter


def calibrated_adaptive(task: Task, model: MeteredLM, on_progress: Any, *, rows: int) -> Result:
    student = redraft.load(our_compile(task, model, on_progress).variant, model, method="adaptive", task=task)
    calibration = Calibration(task.metric, threads=THREADS, on_progress=on_progress)
    program = calibration.compile(student, trainset=task.splits.train, valset=task.splits.dev)
    report = run_rows(program, task.splits.test[:rows], task.metric, threads=THREADS, name="tuned")
    return {
        "settings": program.settings.model_dump(mode="json"),
        "search": calibration.search.model_dump(mode="json"),
        "reports": [report.model_dump(mode="json")],
    }


def method(
    task: Task, model: MeteredLM, on_progress: Any, *, name: str, rows: int, tuned: bool, **settings: Any
) -> Result:
    source = our_compile(task, model, on_progress).variant if tuned else task
    if "documents" in settings:
        settings["documents"] = str(home(settings["documents"]))
    program = redraft.load(source, model, method=name, task=task, **settings).within(CALLS_PER_ROW)
    report = run_rows(program, task.splits.test[:rows], task.metric, threads=THREADS, name="tuned")
    return {"reports": [report.model_dump(mode="json")]}


def draft_from_search(task: Task, model: MeteredLM, on_progress: Any, *, rows: int) -> Result:
    """The fair baseline for `critic`: one call, given the passage that the same search finds for the input."""
    documents, spec = Documents(home(DOCUMENTS)), task.spec(with_checks=False)
    drafter = Drafter(spec, model)

    def run(row: dict[str, Any]) -> RowResult:
        inputs = spec.inputs_of(row)
        passage = documents.search(" ".join(inputs.values()))
        return result_of(task, row, lambda: drafter(inputs, hint=f"Evidence: {passage}"))

    report = Report(name="tuned", rows=tuple(in_order(run, task.splits.test[:rows], THREADS)))
    return {"reports": [report.model_dump(mode="json")]}


def methods(names: Iterable[str], rows: int, *, tuned: bool = False, **settings: Any) -> dict[str, Arm]:
    return {name: partial(method, name=name, rows=rows, tuned=tuned, **settings) for name in names}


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
        "generic-feedback": generic_feedback,
        "best-of-4": best_of_four,
        "dspy-refine": dspy_refine,
    },
    "svamp": _OPTIMIZERS,
    **{name: {"critique": partial(compiled, search_calls=200, rounds=1, limit=32)} for name in SEVEN_TASKS},
    "hard8-methods": {
        **methods(METHODS, 40, tuned=True),
        **{
            f"{rounds} rounds with checks": partial(
                method, name="self-refine", rows=40, tuned=True, feedback="checks", rounds=rounds
            )
            for rounds in (1, 2, 3, 4)
        },
        "adaptive, calibrated": partial(calibrated_adaptive, rows=40),
        "auto": partial(compiled, method="auto", search_calls=RACE_CALLS, rounds=None, feedback="checks", limit=40),
    },
    "svamp-methods": methods(["draft", "self-consistency", "best-of-n", "debate", "mctsr", "magicore"], 40),
    "mbpp-methods": methods(["draft", "best-of-n", "critic"], 30),
    "xquad-methods": {
        **methods(["draft", "cove"], 30),
        **methods(["critic"], 30, documents=DOCUMENTS),
        "draft from search": partial(draft_from_search, rows=30),
    },
}
GROUPS = {"tasks": SEVEN_TASKS, "methods": [name for name in ARMS if name.endswith("-methods")]}
