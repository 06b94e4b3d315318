"""The options of a compile, which `redraft.compile` and `redraft compile` share."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

from redraft.core.threads import DEFAULT_THREADS
from redraft.core.usage import Budget
from redraft.models.connect import Model


@dataclass(frozen=True, kw_only=True)
class CompileOptions:
    """Each option has the name of its flag.

    `budget` caps the search and the report together, `search_calls` caps the search alone, and `limit` caps the
    number of test rows. `settings` are those of the method, such as `rounds` and `feedback`.
    """

    out: str | os.PathLike[str] | None = None
    name: str | None = None
    budget: Budget | None = None
    search_calls: int | None = None
    optimizer: str = "critique"
    demos: int | None = None
    demo_tokens: int | None = None
    tune: Sequence[str] | None = None
    teacher: Model | None = None
    escalate: Model | None = None
    critiques: str | os.PathLike[str] | None = None
    method: str | None = None
    calls_per_input: int | None = None
    baselines: bool = True
    limit: int | None = None
    seed: int = 0
    threads: int = DEFAULT_THREADS
    track: bool = True
    settings: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any]) -> Self:
        """Treat each keyword that is not an option as a setting of the method."""
        names = {option.name for option in fields(cls)} - {"settings"}
        settings = {name: value for name, value in keywords.items() if name not in names}
        return cls(settings=settings, **{name: keywords[name] for name in names & keywords.keys()})
