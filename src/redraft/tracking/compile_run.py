"""A compile as one MLflow run. A failure here never fails the compile."""

import json
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import dspy
from filelock import FileLock

from redraft.core.errors import InputError, RedraftError
from redraft.core.files import digest, home
from redraft.core.spans import Span
from redraft.core.text import counted
from redraft.evaluation.heldout import HeldOut
from redraft.optimizers.report import Search
from redraft.tasks.credentials import require_no_secret
from redraft.tracking.bundle import Scored
from redraft.tracking.candidates import log_candidates
from redraft.tracking.experiments import create_run, save_view
from redraft.tracking.logged_model import NAME_TAG, NOTE_TAG, log_model
from redraft.tracking.metrics import compile_metrics
from redraft.tracking.pending_traces import send_traces
from redraft.tracking.prompts import register_prompts
from redraft.tracking.record import Record, pending
from redraft.tracking.recorder import recording_calls_of
from redraft.tracking.running import Running, killed
from redraft.tracking.store import (
    VARIANT_FILE,
    cause_of,
    client,
    every_page,
    found,
    log_rows,
    log_values,
    reaching,
)
from redraft.tracking.traces import log_test_rows
from redraft.variants.prompts import describe
from redraft.variants.results import Result
from redraft.variants.variant import Variant

logger = logging.getLogger(__name__)


class CompileRun:
    """A context manager: an exception marks the run FAILED, and Ctrl-C KILLED. `name` is the variant's."""

    def __init__(self, task: str, params: dict[str, Any], *, name: str | None = None, enabled: bool = True) -> None:
        self.run_id: str | None = None
        self._task, self._params, self._name, self._enabled, self._working = task, params, name, enabled, enabled
        self._started = int(time.time() * 1000)
        self._versions = {f"{package}_version": version(package) for package in ("redraft", "dspy")}
        self._begun: str | None = None
        self._running: Running | None = None
        self._resumed: list[str] = []
        self._spans: dict[str, Span] = {}

    def __enter__(self) -> Self:
        self._try(self._begin)
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        if kind is not None:
            status = "KILLED" if kind is KeyboardInterrupt else "FAILED"
            self._try(lambda mlflow: mlflow.set_terminated(self.run_id, status))
        if self._running:
            self._running.end(closed=self._working)

    @contextmanager
    def recording(self, tuned: dspy.Module) -> Iterator[None]:
        """The calls of `tuned` inside the block become the run's traces."""
        if not self._enabled:
            yield
            return
        with recording_calls_of(tuned) as self._spans:
            yield

    def log(
        self,
        variant: Variant,
        search: Search,
        held_out: HeldOut,
        result: Result | None,
        baselines: Sequence[Scored] = (),
    ) -> None:
        if not self._enabled:
            return
        record = Record.checked(
            started=self._started,
            run_id=self._begun,
            name=self._name,
            params=self._params,
            versions=self._versions,
            variant=variant,
            search=search,
            held_out=held_out,
            result=result,
            baselines=baselines,
            spans=self._spans,
        )
        with suppress(OSError, InputError):
            record.save(record.path)
        if self._working:
            self._try(lambda mlflow: _finish(mlflow, str(self.run_id), record))
        else:  # MLflow was down when the compile began, and may be back.
            self._working = True
            self.run_id = self._try(lambda mlflow: _upload(mlflow, record.path, record))
        with suppress(OSError, InputError):
            if self._working:
                record.path.unlink()
                self._drop_resumed_records()
            elif record.path.exists():
                logger.warning("The run is kept here. Once MLflow is back, send it with: redraft upload")

    def _begin(self, mlflow: Any) -> None:
        job, tags = digest([self._task, self._params, self._name]), dict(self._versions)
        for note in killed():
            run = found(partial(mlflow.get_run, note.run_id))
            if run and (run.info.status, run.info.lifecycle_stage) == ("RUNNING", "active"):
                mlflow.set_terminated(note.run_id, "KILLED")
                self._resumed += [note.run_id] if note.job == job else []
        if self._resumed:
            tags["redraft.resumes"] = self._resumed[-1]
            logger.warning(
                "Resuming a compile that did not finish. Its run %s is now marked KILLED.", self._resumed[-1]
            )
        self.run_id = self._begun = create_run(mlflow, self._task, self._name or self._task, self._started, tags)
        self._running = Running(job, self.run_id)
        log_values(mlflow, self.run_id, self._params)

    def _drop_resumed_records(self) -> None:
        """A compile that died as it logged has left a record, which would now be a second copy."""
        for path, record in pending().items() if self._resumed else ():
            if record.run_id in self._resumed:
                path.unlink()

    def _try(self, action: Callable[[Any], Any]) -> Any:
        """Return the action's result, or `None` if MLflow fails now or has failed before."""
        if not self._working:
            return None
        try:
            with client() as mlflow:
                return action(mlflow)
        except Exception as error:  # MLflow passes on the errors of whichever store it uses.
            self._working, self.run_id = False, None
            logger.warning("MLflow tracking failed, and the compile goes on without it: %s", cause_of(error))
            return None


def upload() -> tuple[list[str], int]:
    """Send the compiles and traces that MLflow missed. Return the run ids and the number of traces.

    One that MLflow refuses is kept, and holds up no other.
    """
    run_ids, traces, kept = [], 0, {}
    with FileLock(home() / "upload.lock"):
        for path, record in pending().items():
            with reaching() as mlflow:
                mlflow.search_experiments(max_results=1)  # An outage ends the whole upload here.
                try:
                    run_ids.append(_upload(mlflow, path, record))
                    path.unlink()
                except Exception as error:
                    kept[path] = cause_of(error)
    for folder in home("pending").glob("traces/*/"):
        with FileLock(folder.with_suffix(".lock")):  # A running server may be sending them too.
            refused = send_traces(files := sorted(folder.glob("*.json")))
        traces, kept = traces + len(files) - len(refused), kept | refused
    if kept:
        failures = [f"{path} is kept, as MLflow did not take it: {cause}." for path, cause in kept.items()]
        sent = f"Uploaded {counted(len(run_ids), 'other run')} and {counted(traces, 'trace')}. {' '.join(run_ids)}"
        raise RedraftError("\n".join([*failures, sent.strip()]))
    return run_ids, traces


def _upload(mlflow: Any, path: Path, record: Record) -> str:
    for variant in (record.variant, *record.variant.refiners.values()):
        require_no_secret(variant.task)  # An earlier release may have written the record.
    if record.run_id:
        _discard(mlflow, record.run_id)
    task = record.variant.task.name
    run_id = create_run(mlflow, task, record.name or task, record.started, record.versions)
    record.but(run_id=run_id).save(path)
    try:
        log_values(mlflow, run_id, record.params)
        _finish(mlflow, run_id, record)
    except Exception:
        mlflow.set_terminated(run_id, "FAILED")
        raise
    return run_id


def _finish(mlflow: Any, run_id: str, record: Record) -> None:
    variant, search, held_out = record.variant, record.search, record.held_out
    mlflow.log_text(run_id, variant.to_text(None), VARIANT_FILE)
    mlflow.log_text(run_id, json.dumps(describe(variant), indent=2, ensure_ascii=False), "prompts.json")
    mlflow.log_text(run_id, search.model_dump_json(indent=2), "search.json")
    log_rows(mlflow, run_id, held_out.reports)
    # MLflow refuses to change a parameter that the run began with.
    params = {key: value for key, value in _params_of(record).items() if key not in record.params}
    tags = {NOTE_TAG: held_out.verdict, **({NAME_TAG: record.name} if record.name else {})}
    log_values(mlflow, run_id, params, compile_metrics(search, held_out), {**tags, "mlflow.runName": _title(record)})
    log_candidates(mlflow, run_id, search.candidates)
    model_id = log_model(
        mlflow, variant, record.result, run_id, record.params | params, held_out, tags=tags, baselines=record.baselines
    )
    experiment = mlflow.get_run(run_id).info.experiment_id
    save_view(mlflow, experiment)
    register_prompts(mlflow, variant, experiment, run_id, model_id)
    log_test_rows(mlflow, run_id, model_id, variant, held_out.tuned, record.spans, held_out.draft)
    mlflow.set_terminated(run_id)


def _params_of(record: Record) -> dict[str, Any]:
    variant = record.variant
    return {
        **{
            name: len(value) if isinstance(value, dict) or name == "trained" else value
            for name, value in variant.settings
        },
        **{f"{step}_model": state.model for step, state in variant.steps.items()},
        **{f"{step}_examples": len(state.examples) for step, state in variant.steps.items()},
        "variant": variant.id,
        "method": variant.method,
        "model": " + ".join(dict.fromkeys(state.model for state in variant.steps.values())),
        "tuned": _what_was_tuned(variant, [other.variant for other in record.baselines]),
    }


def _what_was_tuned(variant: Variant, baselines: Sequence[Variant]) -> str:
    """What the search changed, such as "critique: 4 examples; 2 rounds". A pipeline's is by refiner."""
    if variant.refiners:
        return ", ".join(
            f"{path} ({_what_was_tuned(own, [other.refiners[path] for other in baselines if path in other.refiners])})"
            for path, own in variant.refiners.items()
        )
    untuned, changes = [other.steps for other in baselines], []
    for name, state in variant.steps.items():
        before = next((steps[name].instructions for steps in untuned if name in steps), state.instructions)
        found_examples = sum(example.origin != "the task" for example in state.examples)
        parts = [counted(found_examples, "example")] if found_examples else []
        parts += ["instructions"] if state.instructions != before else []
        changes += [f"{name}: {' and '.join(parts)}"] if parts else []
    rounds = variant.settings.rounds
    return "; ".join([*changes, counted(rounds, "round") if rounds else "draft only"])


def _title(record: Record) -> str:
    variant = record.variant
    return record.name or f"{variant.method if variant.settings.rounds else 'draft'} {variant.id}"


def _discard(mlflow: Any, run_id: str) -> None:
    """Deletes what an outage left half logged. It is not there if the tracker is now another."""
    run = found(lambda: mlflow.get_run(run_id))
    if run is None or run.info.lifecycle_stage == "deleted":
        return
    experiment = run.info.experiment_id
    traces = every_page(partial(mlflow.search_traces, locations=[experiment], run_id=run_id, include_spans=False))
    if trace_ids := [trace.info.trace_id for trace in traces]:
        mlflow.delete_traces(experiment, trace_ids=trace_ids)
    for model in list(every_page(partial(mlflow.search_logged_models, [experiment], f"source_run_id = '{run_id}'"))):
        mlflow.delete_logged_model(model.model_id)
    for child in mlflow.search_runs([experiment], f"tags.mlflow.parentRunId = '{run_id}'"):
        mlflow.delete_run(child.info.run_id)
    mlflow.delete_run(run_id)
