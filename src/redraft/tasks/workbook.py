"""Reads the records of an Excel workbook. Its cells become text, much as in a CSV file saved from it."""

import datetime
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from redraft.core.errors import InputError
from redraft.tasks.columns import HEADER_WITHIN_LINES, Header, Placed, find_header, plain
from redraft.tasks.decode import opened, require_small
from redraft.tasks.limits import MAX_FILE_BYTES, file_too_large


class BadCell(str):
    """Empty text, with the reason why the cell has no value. That matters only in a column that is needed."""

    fault = ""


def workbook_records(path: Path, wanted: Sequence[str]) -> Iterator[Placed]:
    """Yield the records of the one visible sheet that has the `wanted` columns, or else of the widest one."""
    fitting, faults = [], []
    for name, rows in sheets(path):
        top = list(itertools.islice(rows, HEADER_WITHIN_LINES))
        try:
            # A sheet's row ends at its last filled cell.
            width = max(map(len, top), default=0)
            readings = [Header(n, [*map(str.strip, row), *[""] * (width - len(row))]) for n, row in enumerate(top, 1)]
            header = find_header(f"{path} [{name}]", [readings], wanted)
            fitting.append((name, header, itertools.chain(top[header.line :], rows)))
        except InputError as error:
            faults.append(error)
    if not fitting:
        raise faults[0] if faults else InputError(f"{path} has no visible sheet.")
    widest = max(header.filled for _, header, _ in fitting)
    fitting = [sheet for sheet in fitting if wanted or sheet[1].filled == widest]
    if len(fitting) > 1:
        raise InputError(
            f"{path}: the sheets {fitting[0][0]!r} and {fitting[1][0]!r} both hold rows. Hide all but one."
        )
    name, header, body = fitting[0]
    for number, cells in enumerate(body, header.line + 1):
        for column, cell in zip(header.names, cells, strict=False):
            if isinstance(cell, BadCell) and plain(column) in map(plain, wanted):
                raise InputError(cell.fault)
        yield from header.record(f"{path} [{name}]:{number}", cells)


def sheets(path: Path) -> Iterator[tuple[str, Iterator[list[str]]]]:
    """Yield each visible sheet's name and rows."""
    import openpyxl

    require_small(path)
    with opened(path, "rb") as stream:
        content = stream.read()
    try:
        if sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(content)).infolist()) > MAX_FILE_BYTES:
            raise file_too_large(f"{path}, unpacked,")
        with warnings.catch_warnings(action="ignore"):  # openpyxl warns of styles and extensions, which hold no data.
            values, formulas = (
                openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=only) for only in (True, False)
            )
    except InputError:
        raise
    except Exception:  # zipfile and openpyxl raise errors of many types for a damaged file.
        raise InputError(f"{path} is damaged, has a password, or is no xlsx file. Save it again as .xlsx.") from None
    for sheet in values.worksheets:
        if sheet.sheet_state == "visible":
            yield sheet.title, _rows(f"{path} [{sheet.title}]", sheet, formulas[sheet.title])


def _rows(place: str, values: Any, formulas: Any) -> Iterator[list[str]]:
    for sheet in (values, formulas):
        sheet.reset_dimensions()  # Some programs state them wrongly.
    try:
        for row in zip(values.iter_rows(), formulas.iter_rows(), strict=True):
            yield [_text(place, cell, formula) for cell, formula in zip(*row, strict=True)]
    except Exception as error:
        raise InputError(f"{place} is damaged ({error}). Save it again as .xlsx.") from None


def _text(place: str, cell: Any, formula: Any) -> str:
    value = cell.value
    if cell.data_type == "e" or (value is None and formula.data_type == "f" and cell.data_type == "n"):
        fault = f"the error {value}" if value else "a formula that was never calculated"
        bad = BadCell()
        bad.fault = f"{place}:{formula.row}: {formula.coordinate} holds {fault}. Put a value there, and save."
        return bad
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return _number(value, cell.number_format or "")
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return "" if value is None else re.sub("(_x000D_|\r)\n?", "\n", str(value))


def _number(value: float, style: str) -> str:
    """Apply a number format only where it changes the meaning: 0.15 as 15%, and 7 as 007 or 00-07."""
    style = re.sub(r"[_*].|\[.*?]", "", style).partition(";")[0]  # Padding, colours, and the formats for other signs.
    if "%" in style:
        # A percent sign that is escaped or quoted is only text, and does not scale the number.
        scale = 100 if "%" in re.sub(r'\\.|".*?"', "", style) else 1
        return f"{scale * value:.15g}%"
    if value % 1:
        return f"{value:.15g}"
    digits, style = str(int(value)), re.sub(r'[\\"]', "", style)
    if value < 0 or not re.fullmatch("0[0 -]*", style) or len(digits) > style.count("0"):
        return digits
    return style.replace("0", "{}").format(*digits.zfill(style.count("0")))
