"""Traces that people rated in MLflow, as rows for `align`."""

import csv
import io
import json
import logging
import os
from collections import Counter
from pathlib import Path

from redraft.core.errors import InputError, unknown_name
from redraft.core.files import require_writable, write_output
from redraft.core.text import counted
from redraft.core.value import Row
from redraft.jobs.row_files import csv_cell, require_row_file
from redraft.jobs.targets import Target, task_name_of
from redraft.tracking.ratings import Rating, ratings_of
from redraft.tracking.store import reaching

logger = logging.getLogger(__name__)


def feedback(task: Target, out: str | os.PathLike[str] | None = None, *, question: str | None = None) -> list[Row]:
    """A row for each person's rating of one of the task's traces, also written to `out`, a .jsonl or .csv file.

    `question` is the name of the assessment to read. By default, it is the one that people used most.
    """
    if out:
        require_row_file(Path(out))
        require_writable(Path(out), task)
    name = task_name_of(task)
    with reaching() as mlflow:
        ratings = ratings_of(mlflow, name)
    rows = [_row(rating) for rating in _answers(ratings, name, question)]
    if out:
        write_output(Path(out), _as_csv(rows) if Path(out).suffix.lower() == ".csv" else _as_lines(rows))
    return rows


def _answers(ratings: list[Rating], task: str, question: str | None) -> list[Rating]:
    """Answers to different questions, such as tone and truth, would make no one scale."""
    asked = Counter(rating.question for rating in ratings if rating.question)
    if not asked:
        raise InputError(
            f"MLflow has no rated trace of a task {task!r}. Open one of its traces there, and add feedback that is "
            "true, false or a number. Check the name and MLFLOW_TRACKING_URI too."
        )
    if question is not None and question not in asked:
        raise InputError(unknown_name("question", question, asked))
    chosen = question or asked.most_common(1)[0][0]
    if question is None and (others := [f"{name} ({count})" for name, count in asked.items() if name != chosen]):
        logger.warning("These are the ratings of %r. For another, pass --question: %s.", chosen, ", ".join(others))
    if unrated := sum(rating.question is None for rating in ratings):
        logger.warning("Left out: %s with no rating.", counted(unrated, "comment"))
    answers = [rating for rating in ratings if rating.question == chosen]
    if tested := sum(rating.of_test_row for rating in answers):
        logger.warning(
            "%d of the ratings are of a compile's test rows. A judge that is tuned on them has seen those rows.", tested
        )
    return answers


def _row(rating: Rating) -> Row:
    own = {"output": rating.output, "rating": rating.value, "comment": rating.comment}
    own |= {"rater": rating.rater, "variant": rating.variant, "trace_id": rating.trace_id}
    return {f"input_{name}" if name in own else name: value for name, value in rating.inputs.items()} | own


def _as_lines(rows: list[Row]) -> str:
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def _as_csv(rows: list[Row]) -> str:
    columns, text = list(dict.fromkeys(name for row in rows for name in row)), io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(csv_cell, columns))
    writer.writerows([csv_cell(row.get(name)) for name in columns] for row in rows)
    return "\ufeff" + text.getvalue()  # Excel needs the byte-order mark to read UTF-8.
