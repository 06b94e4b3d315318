"""The simulated strong model. It tests mechanics, and is no evidence of quality."""

import json
import sys

import pytest
from support.files import ROOT

sys.path.append(str(ROOT / "benchmarks"))
import strong_model
from strong_model import World, with_gepa, with_redraft


@pytest.mark.parametrize("gives_feedback", [True, False])
@pytest.mark.parametrize("optimizer", [with_gepa, with_redraft])
def test_both_optimizers_learn_from_it_through_their_own_prompts(optimizer, gives_feedback):
    """Guessing scores 25."""
    assert optimizer(World(0, gives_feedback=gives_feedback), 300)["score"] > 45


def test_the_published_table_is_that_of_the_stored_numbers():
    results = json.loads(strong_model.STORED.read_text())["results"]
    assert strong_model.table(results) in (ROOT / "docs/benchmarks.md").read_text()
