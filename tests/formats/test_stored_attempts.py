"""An attempt that a release stored, with a score and a critique in place of findings, opens with nothing lost."""

import json
from pathlib import Path

import pytest

from redraft import Critique, Score, Trajectory
from redraft.programs.migrations import parse_with_attempts

HERE = Path(__file__).parent
SAMPLES = ["v1/result.json", "v1/pending.json", "v2/pending.json", "v2/compile/result.json", "v2/compile/pending.json"]
BLANK = {"text": "a", "parent": None, "critique": None, "score": None}


def trajectories(value):
    if isinstance(value, dict) and "bad_replies" in value and "attempts" in value:
        return [value]
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [found for part in parts for found in trajectories(part)]


def assert_nothing_is_lost(text):
    pairs = list(zip(trajectories(json.loads(text)), trajectories(parse_with_attempts(text)), strict=True))
    assert pairs
    for stored, converted in pairs:
        trajectory = Trajectory.model_validate(converted)
        assert Trajectory.model_validate(parse_with_attempts(trajectory.model_dump_json())) == trajectory
        for old, attempt in zip(stored["attempts"], trajectory.attempts, strict=True):
            expected = old | {"score": old["score"] and Score(**old["score"])}
            expected |= {"critique": old["critique"] and Critique(**old["critique"])}
            expected |= {"step_scores": tuple(old.get("step_scores", ()))}
            assert {name: getattr(attempt, name) for name in expected} == expected


@pytest.mark.parametrize("name", SAMPLES)
def test_every_field_of_a_released_attempt_is_kept(name):
    assert_nothing_is_lost((HERE / name).read_text())


@pytest.mark.parametrize(
    "fields",
    [
        {"score": {"value": 0, "feedback": "It is not JSON.", "parts": {}}, "invalid": True},
        {"score": {"value": 0.5, "feedback": "Too long.", "parts": {"short": 0, "kind": 1}}, "invalid": False},
        {"critique": {"verdict": "approve", "feedback": "Fine.", "scores": {"tone": 0.8}, "p_approve": 0.75}},
        {"critique": {"verdict": "revise", "feedback": "No.", "evidence": "It is 4.", "p_approve": 0.0}},
        {"rating": 0.0, "step_scores": [0.9, 0.1], "confidence": 0.25, "note": "agent 2"},
    ],
)
def test_the_fields_that_no_sample_has_are_kept(fields):
    stored = {"attempts": [BLANK | fields], "pick": 0, "stop_reason": "approved", "bad_replies": []}
    assert_nothing_is_lost(json.dumps(stored))


def test_an_objection_from_the_known_values_is_not_taken_for_the_model_critics():
    old = BLANK | {"critique": {"verdict": "revise", "feedback": "Remove city."}, "note": "against the known values"}
    stored = json.dumps({"attempts": [old], "pick": 0, "stop_reason": "round_limit"})
    (attempt,) = Trajectory.model_validate(parse_with_attempts(stored)).attempts
    assert (attempt.findings[0].source, attempt.feedback, attempt.critique) == ("known values", "Remove city.", None)


@pytest.mark.parametrize("attempts", [3, "a", ["a"], [], [{"score": 7}]])
def test_a_users_row_with_the_same_keys_is_left_as_it_is(attempts):
    row = {"inputs": {"attempts": attempts, "pick": 0, "stop_reason": "approved"}}
    assert parse_with_attempts(json.dumps(row)) == row
