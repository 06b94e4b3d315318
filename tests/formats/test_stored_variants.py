"""A released variant of any method opens with its id, instructions, examples and settings, and sends today's prompts.

Older samples also hold the requests that their release sent. Those are not compared, since prompts may change.
"""

import json
from pathlib import Path

import dspy
import pytest
from support.engine import Scripted

import redraft
from redraft.jobs.targets import open_target
from redraft.variants.state import capture

HERE = Path(__file__).parent
SAMPLES = {f"{path.parts[-3]}/{path.stem}": json.loads(path.read_text()) for path in HERE.glob("v*/methods/*.json")}
TASK_KEYS = ("name", "brief", "inputs", "output", "checks", "rubric", "reply_tokens")
# The fields of a stored example whose text a request must still show.
TEXTS = ("task_input", "draft", "feedback", "output")


def saved(variant):
    Path("variant.json").write_text(json.dumps(variant))
    return "variant.json"


def assert_holds(program, variant):
    assert variant["settings"].items() <= program.settings.model_dump(mode="json").items()
    for name, state in variant["steps"].items():
        step = program.prompts[name]
        messages = step.template(dict.fromkeys(variant["task"]["inputs"], ""), str)
        assert messages[0]["content"].startswith(state["instructions"])
        assert [demo["provenance"]["origin"] for demo in step.demos if "provenance" in demo] in (
            [example["origin"] for example in state["examples"]],
            [example["origin"] for example in state["examples"] if example["origin"] != "the task"],
        )
        shown = state["examples"][: state.get("nearest") or None]
        assert len(messages) == 2 + 2 * len(shown)
        turns = "\n".join(message["content"] for message in messages[1:-1])
        for example in () if state.get("nearest") else shown:
            fields = example["fields"] | example["fields"].get("critique", {})
            assert all(fields[field] in turns for field in TEXTS if field in fields)


@pytest.mark.parametrize("name", sorted(SAMPLES))
def test_a_variant_keeps_its_id_instructions_examples_and_settings_and_runs(name):
    variant = SAMPLES[name]["variant"]
    target = open_target(saved(variant), trust_code=True)
    program = target.program(Scripted().lm)
    assert target.variant.id == target.as_run(program).id == variant["id"]
    assert_holds(program, variant)
    assert program(**SAMPLES[name]["inputs"]).attempts


@pytest.mark.parametrize("name", [name for name in sorted(SAMPLES) if "dspy_state" in SAMPLES[name]])
def test_a_state_that_dspy_saved_loads_into_a_new_program(name):
    variant = SAMPLES[name]["variant"]
    task = redraft.Task(**{key: value for key, value in variant["task"].items() if key in TASK_KEYS})
    program = redraft.load(task, Scripted().lm, method=variant["method"], feedback=variant["settings"]["feedback"])
    Path("state.json").write_text(json.dumps(SAMPLES[name]["dspy_state"]))
    program.load("state.json")
    assert_holds(program, variant)
    from_variant = redraft.load(saved(variant), Scripted().lm, trust_code=True)
    for step, own in zip(from_variant.prompts.values(), program.prompts.values(), strict=True):
        assert own.template({"concepts": "x"}, str) == step.template({"concepts": "x"}, str)


@pytest.mark.parametrize(
    ("text", "inputs"),
    [
        ("Topic: tides\nTarget tone: dry", {"topic": "tides", "target_tone": "dry"}),
        ("Topic: one\ntwo: three\nTarget tone:", {"topic": "one\ntwo: three", "target_tone": ""}),
        ("edited by hand", {"topic": "edited by hand", "target_tone": ""}),
    ],
)
def test_a_version_1_example_gets_a_field_for_each_input_and_is_stored_again_in_that_form(text, inputs):
    variant = json.loads(json.dumps(SAMPLES["v1/draft"]["variant"]))
    variant["task"] |= {"inputs": list(inputs), "checks": []}
    variant["settings"]["feedback"] = "self"
    variant["steps"]["draft"]["examples"] = [{"fields": {"task_input": text, "output": "Done."}, "origin": "label"}]
    target = open_target(saved(variant))
    (example,) = capture(target.task, target.program(Scripted().lm)).steps["draft"].examples
    assert (example.fields, example.origin) == (inputs | {"output": "Done."}, "label")


def test_a_pipelines_variant_tunes_the_refiner_in_the_users_module():
    class Writer(dspy.Module):
        def __init__(self):
            self.loop = redraft.SelfRefine("concepts -> sentence", checks=["concept_coverage"])

        def forward(self, concepts):
            return self.loop(concepts=concepts)

    stored = json.loads((HERE / "v2/pipeline.json").read_text())
    assert redraft.Variant.load(HERE / "v2/pipeline.json").id == stored["id"]
    writer = redraft.load(HERE / "v2/pipeline.json", Scripted().lm, task=Writer())
    assert_holds(writer.loop, stored["refiners"]["loop"])
    assert "moon" in writer(concepts=["moon", "tide"]).sentence
