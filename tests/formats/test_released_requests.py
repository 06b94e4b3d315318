"""A released variant of any method goes on sending the requests that were recorded with the release."""

import json
from pathlib import Path

import pytest
from support.engine import Scripted

import redraft
from redraft.models.dspy_internals import request_kwargs

SAMPLES = {path.stem: json.loads(path.read_text()) for path in sorted(Path(__file__).parent.glob("v*/methods/*.json"))}


class Replay(Scripted):
    """Answers each recorded request once, with its settings and schema, and nothing else."""

    supports_response_schema = True

    def __init__(self, sample):
        super().__init__()
        self.left = list(sample["calls"])

    def complete(self, request):
        sent = {key: value for key, value in request_kwargs(request, "chat").items() if key != "model"}
        assert sent in [call["request"] for call in self.left]
        call = next(call for call in self.left if call["request"] == sent)
        self.left.remove(call)
        return Scripted([call["reply"]]).complete(request)


def assert_as_recorded(trajectory, model, sample):
    assert [attempt.text for attempt in trajectory.attempts] == sample["attempts"]
    assert (trajectory.output, trajectory.stop_reason, model.left) == (sample["output"], sample["stop_reason"], [])


@pytest.mark.parametrize("name", SAMPLES)
def test_a_variant_keeps_its_id_its_requests_and_its_result(name):
    sample, model = SAMPLES[name], Replay(SAMPLES[name])
    Path("variant.json").write_text(json.dumps(sample["variant"]))
    assert redraft.Variant.load("variant.json").id == sample["variant"]["id"]
    program = redraft.load("variant.json", model.lm, trust_code=True)
    assert_as_recorded(program(**sample["inputs"]), model, sample)


@pytest.mark.parametrize("name", [name for name in SAMPLES if "dspy_state" in SAMPLES[name]])
def test_a_state_that_dspy_saved_loads_into_a_new_program(name):
    sample, model = SAMPLES[name], Replay(SAMPLES[name])
    variant = sample["variant"]
    task = redraft.Task(**{key: value for key, value in variant["task"].items() if key in TASK_KEYS})
    program = redraft.load(task, model.lm, method=variant["method"], feedback=variant["settings"]["feedback"])
    Path("state.json").write_text(json.dumps(sample["dspy_state"]))
    program.load("state.json")
    assert_as_recorded(program(**sample["inputs"]), model, sample)


TASK_KEYS = ("name", "brief", "inputs", "checks", "rubric", "reply_tokens")
