"""How many variants have been tested on a test split. Each further one makes a lucky winner likelier."""

from collections.abc import Sequence
from contextlib import suppress

from redraft.core.errors import InputError
from redraft.core.files import digest, home
from redraft.core.value import Row
from redraft.tasks.splits import order_key
from redraft.variants.variant import Variant


def count_look(variant: Variant, rows: Sequence[Row]) -> int:
    """Record that `variant` was tested on `rows`, and return how many different variants have been."""
    inputs = sorted(variant.task.inputs)
    with suppress(OSError, InputError):  # A count is not worth a finished job.
        folder = home("looks", digest(sorted({order_key(row, inputs) for row in rows}))[:16])
        (folder / variant.id).touch()
        return len(list(folder.iterdir()))
    return 1
