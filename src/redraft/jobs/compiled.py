"""What a compile returns, and the variants and results that it stores."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from redraft.core.text import visible
from redraft.core.usage import Usage
from redraft.core.value import Row
from redraft.core.viewable import Viewable
from redraft.evaluation.heldout import TUNED_DRAFTER, HeldOut
from redraft.optimizers.report import Search
from redraft.programs.methods.draft import Draft
from redraft.programs.program import Program
from redraft.programs.runnable import Runnable
from redraft.tasks.task import Task
from redraft.tracking.bundle import Scored
from redraft.variants import library, results
from redraft.variants.state import capture
from redraft.variants.variant import Variant


@dataclass(frozen=True, repr=False)
class Compiled(Viewable):
    """`run_id` is the MLflow run, or `None` if tracking was off or failed. `name` is the variant's, if given.

    `out` is the variant's file. A variant that got no verdict replaces nothing, so it may be beside the one asked for.
    `others` are cheaper variants that scored less on dev. `program` is of the kind that was given: a pipeline's is
    the user's own module.
    """

    program: Program
    variant: Variant
    search: Search
    held_out: HeldOut
    run_id: str | None
    name: str | None = None
    out: Path | None = None
    others: Mapping[str, Variant] = field(default_factory=dict)

    @property
    def usage(self) -> Usage:
        return Usage.sum([self.search.usage, self.held_out.usage])

    def summary_line(self) -> str:
        name = f"{self.variant.task.name}/{self.name or self.variant.id}"
        return f"{visible(name)}, {self.held_out.summary_line()}"

    def to_records(self) -> list[Row]:
        return self.held_out.to_records()

    def to_json(self) -> dict[str, Any]:
        return {
            "variant": self.variant.id,
            "name": self.name,
            "run_id": self.run_id,
            "method": self.variant.method,
            "settings": self.variant.settings.summary(),
            "others": {name: variant.id for name, variant in self.others.items()},
            "search": self.search.model_dump(mode="json"),
            "test": self.held_out.summary(),
            "usage": self.usage.model_dump(),
        }


def store_arms(
    task: Task,
    variant: Variant,
    held_out: HeldOut,
    programs: Mapping[str, Runnable],
    optimizer: str,
    oldest_reply: float,
) -> tuple[results.Result | None, list[Scored]]:
    """Returns the tuned variant's result, and every arm that has one.

    The tuned one is stored last, as it may be the same variant as another.
    """
    names = {
        "untuned": f"untuned {_unusual(programs['untuned'].name)}".strip(),
        "tuned": f"tuned {_unusual(variant.method)}({optimizer})",
    }
    arms = []
    for report in (held_out.draft, held_out.untuned, *held_out.baselines, held_out.tuned):
        if report.name == TUNED_DRAFTER and held_out.drafter_tuned and not held_out.rounds:
            continue  # It is the variant itself.
        stored = variant if report is held_out.tuned else capture(task, _simplest(task, programs[report.name]))
        library.keep(stored)
        named = report.but(name=names.get(report.name, report.name))
        result = results.result_of(stored, task, task.splits.test, named, oldest_reply) if report.sound else None
        if result:
            results.store(result)
            arms.append(Scored(variant=stored, result=result))
    return result, arms


def store_front(task: Task, front: Mapping[str, Runnable], chosen: Variant) -> dict[str, Variant]:
    """The variants, other than the chosen one, that nothing beat on dev at their cost."""
    variants = {name: capture(task, program).but(tuned_on=chosen.tuned_on) for name, program in front.items()}
    for variant in variants.values():
        library.keep(variant)
    return {name: variant for name, variant in variants.items() if variant.id != chosen.id}


def _simplest(task: Task, program: Runnable) -> Runnable:
    """A loop of no rounds is stored as a draft, so that every compile of a task has the same one to compare with."""
    if program.rounds or program.refiners:
        return program
    return Draft(task, program.step_models, drafter=program.drafter.deepcopy())


def _unusual(method: str) -> str:
    return "" if method == "self-refine" else f"{method} "
