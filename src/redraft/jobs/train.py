"""Collect rows from a target, train a model on them, and compare it with its base on held-out rows."""

import dataclasses
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from redraft.core.errors import InputError, unknown_name
from redraft.core.files import digest, require_writable
from redraft.core.progress import OnProgress
from redraft.core.threads import DEFAULT_THREADS
from redraft.core.usage import Amount, Budget, Usage
from redraft.evaluation.trained import TrainedReport
from redraft.jobs.evaluate import first_rows, frozen, job, require_limits
from redraft.jobs.preflight import try_scoring
from redraft.jobs.targets import LoadedTarget, Target, fetch_weights, open_target
from redraft.models.connect import DEFAULT_MODEL, Model
from redraft.models.judge import judging
from redraft.optimizers.training.dpo import Dpo
from redraft.optimizers.training.prm import Prm
from redraft.optimizers.training.rows import Collected
from redraft.optimizers.training.star import Star
from redraft.optimizers.training.student import Student
from redraft.optimizers.training.training import Options, Stage, Training
from redraft.tasks.task import Rows, Task
from redraft.tracking.store import VARIANT_FILE
from redraft.tracking.trainings import log_training
from redraft.variants import results
from redraft.variants.model_options import ModelOptions
from redraft.variants.provenance import remember
from redraft.variants.state import capture
from redraft.variants.tuned_on import with_tuned_rows
from redraft.variants.variant import Variant

KINDS: dict[str, type[Training]] = {kind.name: kind for kind in (Star, Dpo, Prm)}
# Of a cap, for collecting each stage. The rest is for scoring.
COLLECTING_SHARE = 0.4


@dataclasses.dataclass(frozen=True)
class Trained:
    """`collected` is what the kept model learned last, and is in `rows_file`. With `collect_only`, that is all."""

    collected: Collected
    rows_file: Path
    usage: Usage
    stages: tuple[Stage, ...] = ()
    model: str | None = None
    variant: Variant | None = None
    held_out: TrainedReport | None = None
    run_id: str | None = None

    def to_json(self) -> dict[str, Any]:
        stages = [
            {
                "name": stage.collected.stage,
                "rows": len(stage.collected.rows),
                "losses": stage.learned.losses,
                "dev_score": stage.dev.score if stage.dev and stage.dev.n else None,
            }
            for stage in self.stages
        ]
        return {
            "rows": len(self.collected.rows),
            "rows_file": str(self.rows_file),
            "stages": stages,
            "model": self.model,
            "variant": self.variant and self.variant.id,
            "run_id": self.run_id,
            "test": self.held_out and self.held_out.summary(),
            "usage": self.usage.model_dump(),
        }


def train(
    kind: str,
    target: Target,
    model: Model | ModelOptions | None = None,
    *,
    out: str | os.PathLike[str] = "trained",
    teacher: Model | None = None,
    collect_only: bool = False,
    method: str | None = None,
    task: Task | None = None,
    data: Rows | None = None,
    columns: Mapping[str, str] | None = None,
    limit: int | None = None,
    budget: Budget | None = None,
    threads: int = DEFAULT_THREADS,
    trust_code: bool = False,
    track: bool = True,
    on_progress: OnProgress | None = None,
    **settings: Any,
) -> Trained:
    """`redraft train`, whose flags have the same names. `settings` are the training's, and the method's."""
    require_limits(budget, threads)
    options = _take_options(kind, settings, columns)
    opened = _open(target, task, data, columns if data is not None else None, trust_code)
    opened = opened.with_task(opened.task.with_reply_tokens(settings.pop("reply_tokens", None)))
    model_options, folder = ModelOptions.of(model), Path(out)
    _require_folder(opened, folder)
    if teacher and not (model_options.model or opened.variant):
        model_options = dataclasses.replace(model_options, model=DEFAULT_MODEL)  # --api-base is then the teacher's.
    program = frozen(opened.program(model_options, method, **settings))
    taught = frozen(opened.program(model_options.other(teacher), method, **settings)) if teacher else None
    programs = [program, *filter(None, [taught])]
    scoring = [*(use.model_dump() for use in opened.task.definition.metrics), *opened.task.scoring_code]
    recipe = [kind, [opened.as_run(one).but(files={}).id for one in programs], scoring]
    training = KINDS[kind](
        opened.task,
        program,
        taught,
        options,
        folder,
        digest(recipe),
        budget.share(COLLECTING_SHARE) if budget and not collect_only else None,
        threads,
        on_progress or (lambda progress: None),
    )
    tuning_rows = []
    if not getattr(options, "steps", None):
        splits = opened.task.splits
        tuning_rows = [*splits.train, *splits.dev]
        rows = [*tuning_rows, *first_rows(splits.test, limit)]
        try_scoring(opened.task, rows, with_checks=bool(program.spec.checks))
    student = None if collect_only else Student(training.base, kind, folder)
    # One judge marks every model, so that a trained one never marks its own work.
    with job([lm for one in programs for lm in one.models], budget, threads) as meter, judging(lambda: programs[-1].lm):
        if student is None:
            collected = training.collect_first()
            return Trained(collected, training.file_of(collected.stage), meter.usage)
        fetch_weights(program)
        kept = training.train(student)
        student.keep(kept.learned, [stage.learned for stage in training.stages])
        variant = with_tuned_rows(capture(opened.task, training.using(kept.learned.model)), tuning_rows, opened.variant)
        variant.save(folder / VARIANT_FILE)
        remember(variant)
        base, trained, *others = training.test(kept.learned.model, limit, meter.calls_left(Amount(calls=1)))
    held_out = TrainedReport(base=base, trained=trained, others=tuple(others))
    result = _store(training, variant, held_out, meter.oldest_reply)
    params = {"training": kind, "base": training.base.name, **({"teacher": taught.lm.name} if taught else {})}
    params |= {"kept": kept.collected.stage, **options.model_dump(exclude={"steps", "columns"}, exclude_none=True)}
    return Trained(
        kept.collected,
        training.file_of(kept.collected.stage),
        meter.usage,
        tuple(training.stages),
        kept.learned.model.name,
        variant,
        held_out,
        log_training(variant, params, training.stages, held_out, result) if track else None,
    )


def _take_options(kind: str, settings: dict[str, Any], columns: Mapping[str, str] | None) -> Options:
    """Leaves the method's settings behind."""
    if kind not in KINDS:
        raise InputError(unknown_name("kind of training", kind, KINDS))
    options_type = KINDS[kind].options_type
    given = {name: settings.pop(name) for name in list(settings) if name in options_type.model_fields}
    for other in KINDS.values():
        if strange := [name for name in settings if name in other.options_type.model_fields]:
            raise InputError(f"{_flag(strange[0])} goes with `train {other.name}`, and not {kind}.")
    try:
        return options_type.checked(**given, **({"columns": columns} if columns and given.get("steps") else {}))
    except InputError as error:
        raise InputError(re.sub(r"(?m)^\w+", lambda name: _flag(name[0]), str(error))) from None


def _flag(option: str) -> str:
    return f"--{option.replace('_', '-')}"


def _open(
    target: Target, task: Task | None, data: Rows | None, columns: Mapping[str, str] | None, trust_code: bool
) -> LoadedTarget:
    opened = open_target(target, trust_code=trust_code).with_task(task)
    return opened if data is None else opened.with_task(opened.task.with_data(data, columns))


def _require_folder(opened: LoadedTarget, folder: Path) -> None:
    if folder.is_dir():
        opened.require_free(folder / VARIANT_FILE)
    elif folder.exists():
        raise InputError(f"--out {folder} is a file. Name a folder.")
    else:
        require_writable(folder)


def _store(training: Training, variant: Variant, held_out: TrainedReport, oldest_reply: float) -> results.Result | None:
    """For `compare`, which pairs only scores of the task's metric, and takes a variant's own model for its judge."""
    task = training.task
    if isinstance(training, Prm) or task.metric.model_calls or not (held_out.base.sound and held_out.trained.sound):
        return None
    base = capture(task, training.using(training.base))
    results.store(results.result_of(base, task, task.splits.test, held_out.base, oldest_reply))
    trained = held_out.trained.but(name=f"trained ({training.name})")
    result = results.result_of(variant, task, task.splits.test, trained, oldest_reply)
    results.store(result)
    return result
