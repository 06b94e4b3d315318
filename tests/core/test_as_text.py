import dataclasses
import datetime
import enum
import json
from decimal import Decimal
from types import SimpleNamespace

import dspy
import numpy as np
import pandas as pd
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from redraft.core.errors import InputError
from redraft.core.text import as_text, plain


class Queue(enum.Enum):
    BILLING = "billing"


class Ticket(pydantic.BaseModel):
    queue: Queue
    due: datetime.date


@dataclasses.dataclass
class Point:
    x: int
    tags: set


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (np.int64(3), "3"),
        (np.float32(0.1), "0.1"),
        (np.str_("a"), "a"),
        (np.datetime64("2024-05-01"), "2024-05-01"),
        (np.array([1, 2]), "1, 2"),
        (np.array([[1, 2], [3, 4]]), "1, 2\n3, 4"),
        ({np.int64(1): np.array([True])}, '{"1": [true]}'),
        (pd.Series(["a", "b"]), "a, b"),
        (pd.DataFrame({"n": [1, 2]}), '{"n": 1}, {"n": 2}'),
        (Queue.BILLING, "billing"),
        ([Queue.BILLING, Decimal("1.10")], "billing, 1.10"),
        (Ticket(queue="billing", due="2024-05-01"), '{"queue": "billing", "due": "2024-05-01"}'),
        (Point(1, {"b", "a"}), '{"x": 1, "tags": ["a", "b"]}'),
        (dspy.Example(city="Köln"), '{"city": "Köln"}'),
        (SimpleNamespace(city="Köln", _secret=1), '{"city": "Köln"}'),
        (datetime.datetime(2024, 5, 1, 9), "2024-05-01 09:00:00"),
        ("Köln".encode(), "Köln"),
        ([[1], [2]], "[[1], [2]]"),
        ([[1, 2]], "[[1, 2]]"),
        ([1, [2, [3]]], "[1, [2, [3]]]"),
        ([["a, b", "c"], ["d", "e"]], '[["a, b", "c"], ["d", "e"]]'),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_is_plain_text_or_json(value, text):
    assert as_text(value) == text
    assert json.loads(json.dumps(plain(value))) is not None


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8)
RECORDS = st.dictionaries(st.text(max_size=4), st.recursive(SCALARS, st.lists, max_leaves=5), max_size=3)


@settings(derandomize=True, deadline=None)
@given(SCALARS, RECORDS, st.lists(st.text(max_size=8), max_size=4))
def test_the_text_of_json_values_is_what_stored_variants_were_tuned_on(scalar, record, texts):
    assert as_text(scalar) == str(scalar)
    assert as_text(record) == json.dumps(record, ensure_ascii=False)
    assert as_text(texts) == ("\n" if set("".join(texts)) & set(",\n") else ", ").join(texts)


def test_a_value_that_contains_itself_is_refused():
    loop = []
    loop.append(loop)
    with pytest.raises(InputError, match="contains itself"):
        as_text(loop)
