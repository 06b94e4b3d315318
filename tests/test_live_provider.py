"""A small compile on a provider of your own, with your key. It makes at most 160 calls, and no other test calls one.

REDRAFT_LIVE_MODEL=anthropic/claude-haiku-4-5 pytest -m live -n 0
"""

import os

import pydantic
import pytest
from support.writer import concepts_task

import redraft

MODEL, API_BASE = os.environ.get("REDRAFT_LIVE_MODEL"), os.environ.get("REDRAFT_LIVE_API_BASE")
# Read now, because every test starts with these taken out of its environment.
KEYS = {name: os.environ[name] for name in ("OPENAI_API_KEY", "REDRAFT_API_KEY") if name in os.environ}
pytestmark = [pytest.mark.live, pytest.mark.skipif(not MODEL, reason="REDRAFT_LIVE_MODEL names no model")]


class Sentence(pydantic.BaseModel):
    text: str = pydantic.Field(min_length=3)
    confidence: int = pydantic.Field(default=3, ge=1, le=5)


def covers(row, output):
    return sum(concept in str(output).lower() for concept in row["concepts"]) / len(row["concepts"])


@pytest.mark.parametrize("output", [None, Sentence])
def test_a_compile_has_no_error_row(output, monkeypatch):
    for name, key in KEYS.items():
        monkeypatch.setenv(name, key)
    monkeypatch.setattr("redraft.models.metered.FIRST_WAIT", 0.5)
    task = concepts_task(4, 4, 4, checks=[], metric=covers, output=output, reply_tokens=400)
    model, budget = redraft.connect(MODEL, api_base=API_BASE), redraft.Budget(max_calls=80)
    tested = redraft.compile(task, model, budget=budget, rounds=1, baselines=False, track=False).held_out.tuned
    assert [row.error for row in tested.rows] == [None] * 4
    assert tested.score > 0
