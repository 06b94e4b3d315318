"""The base of redraft's data types."""

from collections.abc import Callable
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from redraft.core.errors import InputError

Row = dict[str, Any]


class Value(BaseModel):
    """Frozen, and strict about keys, so that a typo in a file is an error and not a default."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def checked(cls, **fields: Any) -> Self:
        """Build from a user's arguments, with an `InputError` for a wrong one."""
        try:
            return cls(**fields)
        except ValidationError as error:
            raise InputError(explain(error)) from None

    def but(self, **changes: Any) -> Self:
        """A validated copy with some fields changed."""
        return self.checked(**{**vars(self), **changes})


def explain(error: ValidationError, where: Callable[[tuple[int | str, ...]], str] = lambda _: "") -> str:
    """A validation error as one line per fault, each led by `where` its key is."""
    return "\n".join(
        where(fault["loc"])
        + ": ".join(filter(None, [".".join(map(str, fault["loc"])), fault["msg"].removeprefix("Value error, ")]))
        for fault in error.errors()
    )
