"""All that is logged of one compile. It is on disk until MLflow has it, so a tracker's outage loses nothing."""

import logging
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from redraft.core.files import home, write_text
from redraft.core.spans import Span
from redraft.core.value import Value
from redraft.evaluation.heldout import HeldOut
from redraft.optimizers.report import Search
from redraft.programs.migrations import parse_with_attempts
from redraft.tracking.bundle import Scored
from redraft.variants.results import Result
from redraft.variants.variant import Variant

logger = logging.getLogger(__name__)


class Record(Value):
    """`started` is in milliseconds. `run_id` is the run that was begun for it, if one was.

    Format 2 added `name`, `baselines` and `spans`, which has the tuned variant's recorded calls on the test rows.
    """

    format: Literal[1, 2] = 2
    started: int
    run_id: str | None
    params: dict[str, Any]
    versions: dict[str, str]
    variant: Variant
    search: Search
    held_out: HeldOut
    result: Result | None
    name: str | None = None
    baselines: tuple[Scored, ...] = ()
    spans: dict[str, Span] = {}

    @property
    def path(self) -> Path:
        return home("pending") / f"{self.started}-{self.variant.id}.json"

    def save(self, path: Path) -> None:
        write_text(path, self.model_dump_json())


def pending() -> dict[Path, Record]:
    records = {}
    for path in sorted(home("pending").glob("*.json")):
        try:
            records[path] = Record.model_validate(parse_with_attempts(path.read_text("utf-8")))
        except (ValueError, ValidationError):
            logger.warning("%s is damaged or from a newer redraft, and is left where it is.", path)
    return records
