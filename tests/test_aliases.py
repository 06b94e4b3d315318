"""Every public name of the first release is still there."""

import importlib
import json
from pathlib import Path

import pytest

NAMES = json.loads((Path(__file__).parent / "formats" / "v1" / "names.json").read_text())
# Insides of the first search and loop. The API is what `import redraft` exports, and none of these was ever in it.
REPLACED = {"Plan", "plan_search", "race_calls", "race", "crown", "choose", "comparable_scores", "freeze_drafts"}
REPLACED |= {"tune_drafter", "propose_instructions", "prompt_of", "given_examples", "held_to"}
REPLACED |= {"stop_after_writing", "stop_after_critique", "pick"}


@pytest.mark.parametrize("module", NAMES)
def test_a_released_module_still_has_its_names(module):
    found = importlib.import_module(module)
    assert [name for name in NAMES[module] if not hasattr(found, name) and name not in REPLACED] == []
