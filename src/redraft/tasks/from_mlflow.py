"""MLflow's scorers and judges as a task's checks or metric, and its evaluation datasets as rows.

Whoever holds such an object has imported MLflow, so this module never does.
"""

import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import pydantic_core

from redraft.core.errors import InputError, ModelError
from redraft.core.files import digest
from redraft.core.score import Score
from redraft.core.text import as_text
from redraft.core.value import Row
from redraft.tasks.schema import TaskFile

VERDICTS = {"yes": True, "no": False, "pass": True, "fail": False, "true": True, "false": False}
# The expectations that MLflow's own judges read.
_EXPECTATIONS = ("expected_response", "expected_facts", "guidelines")


def is_scorer(value: Any) -> bool:
    return _is_a(value, "mlflow.genai.scorers", "Scorer")


def is_dataset(value: Any) -> bool:
    return any(_is_a(value, module, "EvaluationDataset") for module in ("mlflow.genai.datasets", "mlflow.entities"))


def dataset_rows(dataset: Any) -> list[Row]:
    """Each record's inputs and expectations as one row, in an order that does not depend on the store's."""
    records = dataset.to_df().to_dict("records")
    rows = [{**_fields(record, "expectations"), **_fields(record, "inputs")} for record in records]
    return sorted(rows, key=digest)


@dataclass(frozen=True)
class MlflowScorer:
    """Calls an MLflow scorer as `function(row, output)`. A check has no `label`; `scale` is that of its numbers."""

    scorer: Any
    inputs: tuple[str, ...]
    label: str | None
    scale: tuple[float, float]
    # A judge calls its model itself, so the journal can't spare it a text that it has seen.
    _judged: dict[str, Score] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def of(cls, scorer: Any, options: Mapping[str, Any], task: TaskFile, *, is_check: bool) -> "MlflowScorer":
        match dict({"scale": (0, 1)}, **options):
            case {"scale": [int() | float() as low, int() | float() as high], **others} if low < high and not others:
                return cls(scorer, task.inputs, None if is_check else task.label, (low, high))
        raise InputError(f"{scorer.name}: an MLflow scorer's one option is the range of its marks, as scale = [1, 5].")

    @property
    def model_calls(self) -> int:
        return int(_is_a(self.scorer, "mlflow.genai.judges", "Judge"))

    @property
    def definition(self) -> list[Any]:
        """What decides its scores. A judge's prompt and model are properties, which a hash of its fields would miss."""
        return [self.scorer, self.scale, *(getattr(self.scorer, name, None) for name in ("instructions", "model"))]

    def __call__(self, row: Row, output: Any) -> Score:
        given = {
            "inputs": {name: row[name] for name in self.inputs},
            "outputs": pydantic_core.to_jsonable_python(output),
            "expectations": self._expectations(row),
        }
        if not self.model_calls:
            return self._run(given)
        if (key := digest(given)) not in self._judged:
            self._judged[key] = self._run(given)
        return self._judged[key]

    def _run(self, given: Row) -> Score:
        try:
            result = self.scorer.run(**given)
        except Exception as error:
            # A provider's refusal has this code too, and the provider's own error as its cause.
            misused = getattr(error, "error_code", None) == "INVALID_PARAMETER_VALUE" and not error.__cause__
            if self.model_calls and not misused:
                raise self._failure(error) from None
            raise
        for feedback in (result if isinstance(result, list) else [result]) if self.model_calls else ():
            _count_call(feedback)
        if not isinstance(result, list):
            return self._score(result)
        if not result:
            raise InputError(f"{self.scorer.name} returned no feedback.")
        scores = {feedback.name: self._score(feedback) for feedback in result}
        reasons = "\n".join(score.feedback for score in scores.values() if score.feedback and not score.passed)
        parts = {name: score.value for name, score in scores.items()}
        return Score(fmean(parts.values()), reasons, parts)

    def _expectations(self, row: Row) -> Row | None:
        if self.label is None:
            return None
        expected = {name: row[name] for name in (self.label, *_EXPECTATIONS) if name in row}
        return expected if self.label in _EXPECTATIONS else {"expected_response": as_text(row[self.label]), **expected}

    def _score(self, result: Any) -> Score:
        if error := getattr(result, "error", None):
            raise self._failure(getattr(error, "error_message", None) or error)
        value, (low, high) = getattr(result, "value", result), self.scale
        value = VERDICTS.get(value.strip().lower(), value) if isinstance(value, str) else value
        if not isinstance(value, bool):
            if not isinstance(value, int | float) or not low <= value <= high:
                raise InputError(
                    f"{self.scorer.name} returned {value!r}, and not yes, no, a bool or a number from {low} to {high}. "
                    "For other numbers, give it their range, as scale = [1, 5]."
                )
            value = (value - low) / (high - low)
        return Score(float(value), getattr(result, "rationale", None) or "")

    def _failure(self, cause: object) -> ModelError:
        """A judge that gave no verdict has scored nothing. The message is stored, and servers echo keys."""
        said = re.sub(r"https?://\S+|\b[\w.-]+:\d{2,5}\b|[\w*-]{20,}", "…", str(cause).partition("\n")[0])
        return ModelError(f"the MLflow scorer {self.scorer.name} failed: {said[:200]}")


def _count_call(feedback: Any) -> None:
    """Count the call behind a judge's feedback in the job's usage, and against its caps."""
    from redraft.models.outside_calls import OutsideCalls  # It imports DSPy, which takes a while.

    if source := getattr(feedback, "source", None):
        metadata = feedback.metadata or {}
        read, written = (int(metadata.get(f"mlflow.assessment.judge{side}Tokens", 0)) for side in ("Input", "Output"))
        model = source.source_id.replace(":/", "/", 1)
        OutsideCalls(None).add_usage(model, {"prompt_tokens": read, "completion_tokens": written})


def _is_a(value: Any, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name, ()))


def _fields(record: Row, column: str) -> Row:
    return dict(record[column]) if isinstance(record.get(column), Mapping) else {}
