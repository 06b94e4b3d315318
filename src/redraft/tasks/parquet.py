"""Reads the records of a Parquet file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from redraft.core.errors import InputError
from redraft.tasks.columns import Placed
from redraft.tasks.limits import MAX_FILE_BYTES, MAX_ROW_CHARACTERS, file_too_large, row_too_long

BATCH_ROWS = 16


def parquet_records(path: Path, *, limited: bool) -> Iterator[Placed]:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            _require_small_parts(path, file.metadata, limited=limited)
            number = size = 0
            for batch in file.iter_batches(BATCH_ROWS, use_threads=False):
                # A value that many rows share is stored once, so the stated size may be far too low.
                size += batch.nbytes
                if limited and size > MAX_FILE_BYTES:
                    raise file_too_large(f"{path}, unpacked,")
                for record in batch.to_pylist(maps_as_pydicts="strict"):
                    number += 1
                    yield f"{path}: row {number}", record
    except FileNotFoundError as error:
        raise InputError(f"{path}: No such file or directory. Check the path.") from error
    except (pyarrow.ArrowException, OSError, KeyError, ValueError, OverflowError) as error:
        reason = str(error).partition("\n")[0].rstrip(". ")
        raise InputError(f"{path} can't be read as Parquet ({reason}). Save it again.") from None


def _require_small_parts(path: Path, metadata: Any, *, limited: bool) -> None:
    """Refuse a file by the sizes that it states, before anything is decompressed."""
    first = size = 0
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        if group.total_byte_size > MAX_ROW_CHARACTERS * max(1, group.num_rows):
            raise row_too_long(f"{path}: one of rows {first + 1} to {first + group.num_rows}")
        first, size = first + group.num_rows, size + group.total_byte_size
    if limited and size > MAX_FILE_BYTES:
        raise file_too_large(f"{path}, unpacked,")
