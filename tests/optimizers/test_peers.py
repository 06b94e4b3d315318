import itertools

import pytest
from support.engine import Scripted
from support.writer import concepts_task, step_of, writer

import redraft


def improvable(messages):
    """A critic that finds faults on some rows by itself, and on all once it is shown or told how."""
    if step_of(messages) == "critique":
        last = messages[-1]["content"]
        if "left out" in messages[0]["content"] or len(last) % 3 == 0:
            return writer([*messages[:-1], {"role": "user", "content": f"{last}\nKnown fault"}])
        return writer(messages)
    if "new_instruction" in messages[0]["content"]:
        return '{"new_instruction": "Look for concepts that are left out."}'
    if "JSON object" in messages[0]["content"]:
        advice = "Look for concepts that are left out."
        return f'{{"discussion": "x", "module_advice": {{"critic.predict": "{advice}"}}}}'
    return writer(messages)


@pytest.mark.parametrize("name", ["bootstrap", "random-search", "mipro", "simba", "gepa"])
def test_a_dspy_optimizer_tunes_the_critic_under_our_meter_and_gives_a_variant(name, capsys):
    model = Scripted(improvable)
    result = redraft.compile(
        concepts_task(), model.lm, optimizer=name, out="variant.json", search_calls=260, baselines=False, track=False
    )
    untuned = redraft.SelfRefine(concepts_task(), model.lm)
    steps = redraft.Variant.load("variant.json").steps
    assert (result.search.notes, capsys.readouterr().out) == ((), "")
    assert result.search.spent.calls <= 260
    assert result.search.spent.calls + result.held_out.spent.calls == len(model.requests)
    assert steps["critique"].examples or steps["critique"].instructions != untuned.critic.predict.signature.instructions
    assert (steps["draft"].examples, steps["draft"].instructions) == ((), "Use every concept.")
    assert result.held_out.gain.mean > 0


def test_a_candidate_that_the_cap_cut_short_is_not_reported_as_a_bad_one():
    options = {"optimizer": "random-search", "search_calls": 120, "baselines": False, "limit": 1, "track": False}
    candidates = redraft.compile(concepts_task(), Scripted(improvable).lm, **options).search.candidates
    draft = next(c.score for c in candidates if c.stage == "final" and c.calls_per_row == 1)
    tried = [candidate.score for candidate in candidates if candidate.stage == "peer"]
    assert len(tried) > 3
    assert min(tried) >= draft - 0.001  # This refiner breaks nothing.
    peers = [candidate for candidate in candidates if candidate.stage == "peer"]
    assert all((candidate.outcome == "scored lower") == (candidate.score < max(tried)) for candidate in peers)


def test_a_metric_that_raises_is_not_swallowed():
    def fails_once(row, output):
        return 1 / (next(calls) != 32) * output.count("beside") / 3

    calls = itertools.count()
    with pytest.raises(redraft.InputError, match="ZeroDivisionError"):
        redraft.compile(concepts_task(metric=fails_once), Scripted(improvable).lm, optimizer="simba", track=False)
