"""What a job may be given in place of a task: a DSPy signature or module, a program, or a variant."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import dspy

from redraft.core.errors import InputError
from redraft.jobs.targets import LoadedTarget, is_from_dspy, open_target
from redraft.programs.pipeline import WHOLE_PREDICTION, Pipeline, refiners_in
from redraft.programs.runnable import Runnable
from redraft.tasks.scorer import Scorer
from redraft.tasks.task import Rows, Scoring, Task
from redraft.variants.model_options import ModelOptions


class Source(NamedTuple):
    """A task, with the `program` that the user built for it, or the variant to `start` from."""

    task: Task
    program: Runnable | None = None
    start: LoadedTarget | None = None


def source_of(
    given: Any,
    data: Rows | Mapping[str, Rows] | None = None,
    metric: Scoring | None = None,
    *,
    trust_code: bool = False,
) -> Source:
    program, start = None, None
    if isinstance(given, Runnable):
        if data is None:
            raise InputError("a program keeps no rows. Pass data=rows.")
        task, program = Task.from_spec(given.spec), given
    elif isinstance(given, dspy.Module) and refiners_in(given):
        task = pipeline_task(given, whole=callable(metric) and not isinstance(metric, Scorer))
        program = Pipeline(task)
    elif is_from_dspy(given):
        task = Task.from_signature(given)
    else:
        opened = open_target(given, trust_code=trust_code)
        task, start = opened.task, opened if opened.variant else None
    task = task if data is None else task.with_data(data)
    task = task if metric is None else task.with_metric(metric)
    return Source(task, program, start and start.with_task(task))


def own_program(source: Source, model_options: ModelOptions, method: str | None, settings: dict[str, Any]) -> Runnable:
    """A copy of the user's program under these settings. Steps with no model get that of `model_options`."""
    assert source.program is not None
    if method not in (None, source.program.name):
        raise InputError(f"the program is a {source.program.name}. For another method, pass its task.")
    program = source.program.with_settings(**{name: value for name, value in settings.items() if value is not None})
    program.default_to(model_options.models(source.task)["draft"] if model_options.model else program.lm)
    model_options.assign(program, None)
    return program


def pipeline_task(module: dspy.Module, *, whole: bool) -> Task:
    """With `whole`, the output is every field of the module's prediction, as a DSPy metric expects."""
    return Task.from_signature(module, output=WHOLE_PREDICTION) if whole else Task.from_signature(module)
