import itertools
import re

import pytest
from support.engine import Scripted
from support.files import write_task
from support.writer import concepts_task, step_of, writer

import redraft


def model(refine=writer):
    def script(messages):
        last = messages[-1]["content"]
        if last.startswith("Text: "):
            return "Missing: moss." if "something else" in messages[0]["content"] else f"Please add {last[15:]}"
        return refine(messages) if step_of(messages) == "refine" else writer(messages)

    return script


def audit(refine, **options):
    task = concepts_task(test=24, feedback="checks")
    return redraft.audit(task, Scripted(model(refine)).lm, track=False, **options)


def test_a_refiner_that_obeys_has_full_reliance_and_only_a_paraphrase_leaves_it_alone():
    found = audit(writer)
    changed = {name: effect.changed.mean for name, effect in found.effects.items()}
    assert found.reliance.mean == changed["blanked"] == changed["corrupted"] == 1
    assert changed["rerun"] == changed["paraphrased"] == 0
    assert found.verdict.startswith("The critiques do the work")


@pytest.mark.parametrize("replies", [itertools.repeat("A rewrite."), map("Rewrite {}.".format, itertools.count())])
def test_a_refiner_that_ignores_critiques_has_none_even_if_it_never_repeats_itself(replies):
    found = audit(lambda messages: next(replies))
    assert (found.reliance.mean, found.reliance.n > 10) == (0, True)
    assert "ignores the critiques" in found.verdict


def test_a_cap_leaves_a_smaller_audit():
    found = audit(writer, budget=redraft.Budget(max_calls=60), threads=1)
    assert (found.usage.paid.calls <= 60, found.reliance.mean) == (True, 1)


def test_a_cap_too_small_to_audit_gives_no_verdict():
    assert audit(writer, budget=redraft.Budget(max_calls=6), threads=1).verdict.startswith("No verdict")


@pytest.mark.parametrize(("reads_its_steps", "area"), [(True, 1), (False, 0)])
def test_the_curves_show_whether_an_answer_rests_on_its_steps(reads_its_steps, area):
    def script(messages):
        steps = messages[-1]["content"].partition("Steps so far:")[2]
        if steps:
            return (re.findall(r"\d+", steps) or ["0"])[-1] if reads_its_steps else "8"
        return "No changes needed" if step_of(messages) == "critique" else "Take 2.\nThen 4.\nThen 6.\nSo 8."

    curves = redraft.audit("math", Scripted(script).lm, limit=3, track=False).curves
    assert {name: curve.area for name, curve in curves.items()} == {"early answering": area, "added mistake": area}


def test_the_command_ends_with_advice_and_logs_on_the_variants_run(cli, serve, client):
    flags = serve(model()).flags
    run_id = cli("compile", write_task(), *flags, "--no-baselines", "--json").json["run_id"]
    out = cli("audit", "variant.json", *flags).out
    assert out.startswith("Reliance 1.00")
    run = client.get_run(run_id).data
    assert (run.metrics["reliance"], run.tags["audit"]) == (1, out.splitlines()[-1])
    assert cli("audit", "variant.json", "--method", "debate", *flags).status == 2
