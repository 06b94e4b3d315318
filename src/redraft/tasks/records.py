"""Reads the records of a file or of a Python object, each with its place for error messages."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from redraft.core.errors import InputError
from redraft.tasks.columns import Placed
from redraft.tasks.decode import is_packed, kind_of, require_small
from redraft.tasks.delimited import delimited_records
from redraft.tasks.from_mlflow import dataset_rows, is_dataset
from redraft.tasks.json_records import json_records
from redraft.tasks.limits import require_within_limits
from redraft.tasks.parquet import parquet_records
from redraft.tasks.workbook import workbook_records

DELIMITED = (".csv", ".tsv", ".txt")
JSON = (".json", ".jsonl", ".ndjson")


def read_records(path: Path, wanted: Sequence[str], *, limited: bool = True) -> Iterator[Placed]:
    """Yield a file's records. A table's header is the line that names the `wanted` columns."""
    kind = kind_of(path)
    if kind in DELIMITED:
        records = delimited_records(path, wanted)
    elif kind in JSON:
        records = json_records(path)
    elif kind in (".xlsx", ".xlsm"):
        records = workbook_records(path, wanted)
    elif kind in (".parquet", ".pq") and not is_packed(path):
        records = parquet_records(path, limited=limited)
    else:
        raise InputError(
            f"{path}: can't read {kind + '.gz' * is_packed(path) or 'such'} files. "
            "Save it as .csv, .tsv, .xlsx, .json, .jsonl or .parquet."
        )
    if limited:
        require_small(path)
    for place, record in records:
        require_within_limits(place, record)
        yield place, record


def records_of(rows: Any) -> list[Any]:
    """Return the records of a DataFrame, an Arrow table, a Hugging Face dataset, or any other iterable of rows."""
    if is_dataset(rows):
        return dataset_rows(rows)
    if hasattr(rows, "to_df"):  # MLflow's other datasets
        rows = rows.to_df()
    if hasattr(rows, "to_pylist"):  # Arrow
        return list(rows.to_pylist(maps_as_pydicts="strict"))
    if hasattr(rows, "to_dicts"):  # Polars
        return list(rows.to_dicts())
    if hasattr(rows, "itertuples"):  # pandas
        return _frame_records(rows)
    if isinstance(rows, Mapping | bytes) or not isinstance(rows, Iterable):
        raise InputError(f"rows must be a file's path, a list, a DataFrame or a dataset, not a {type(rows).__name__}.")
    return list(rows)


def by_split(parts: Mapping[str, Any]) -> dict[str, Any]:
    """Return the splits with the validation set named `dev`, which Hugging Face calls `validation`."""
    dev = next((name for name in ("dev", "validation", "valid", "val") if name in parts), None)
    named = {"dev" if name == dev else name: rows for name, rows in parts.items()}
    if set(named) not in ({"train"}, {"train", "dev", "test"}):
        raise InputError(
            f"data has {', '.join(map(repr, parts)) or 'nothing'}. "
            "Give train, dev and test, or one set of rows, which is then split in thirds."
        )
    return named


def _frame_records(frame: Any) -> list[Any]:
    if not frame.columns.is_unique:
        raise InputError(f"the column {frame.columns[frame.columns.duplicated()][0]!r} is there twice. Rename one.")
    # pandas has NaN, NA and NaT for what is missing.
    return list(frame.astype(object).where(frame.notna(), None).to_dict("records"))
