"""A compile's report as terminal text: what was tried on dev rows, what was chosen, and the scores on test rows."""

import re
import shlex
from pathlib import Path

from redraft.cli.eval_report import changed_rows
from redraft.cli.render import check_failures, cost_cells, cost_columns, faults, paid
from redraft.cli.start import command
from redraft.cli.terminal import say, table
from redraft.core.critique import APPROVAL, Critique
from redraft.core.finding import COMPARISON
from redraft.core.text import as_text, counted, describe
from redraft.evaluation.credit import reasons
from redraft.evaluation.diagnosis import Diagnosis, diagnose
from redraft.evaluation.heldout import STRONG_ALONE, HeldOut
from redraft.evaluation.report import Report, in_dollars
from redraft.evaluation.row_result import RowResult
from redraft.evaluation.verdicts import points, score
from redraft.jobs.compile import Compiled
from redraft.optimizers.policies import ANY
from redraft.optimizers.report import Example, Funnel, Search, Tried
from redraft.signatures.rules import rules_in, with_rules
from redraft.variants.prompts import effect
from redraft.variants.variant import Variant

SHOWN_CHARACTERS = 400
# The comparisons that are listed, each with what it decides.
DECISIONS = {
    "draft": "drafter",
    "repair": "repair",
    "compare": "comparing critic",
    "peer": "prompt",
    "method": "method",
    "final": "variant",
}
REPAIRS = {
    "rewrite": "a rewrite",
    "hint": "a new draft with the feedback as a hint",
    "resample": "a new sample",
    "edits": "edits",
    "improve": "a rewrite with no feedback",
    "draft-2": "a draft under a second set of examples",
    "draft-3": "a draft under a third set of examples",
    "escalate": "a draft by the strong model",
}


def compiled(result: Compiled, out: Path, *, capped: bool) -> None:
    search, held_out = result.search, result.held_out
    if start := held_out.against_start:
        say(f"\n{start.verdict}", "bold")
        changed_rows(start)
    _search(search, has_checks=result.variant.settings.feedback == "checks")
    for variant in result.variant.refiners.values() or [result.variant]:
        _chosen(variant, search)
    if held_out.sound:
        _ladder(held_out)
        _least_sure(held_out.tuned)
        _parts(held_out)
        check_failures({"Draft fails": held_out.draft, "Tuned fails": held_out.tuned})
        _diagnosis(held_out)
        _reviewers(held_out)
        _example(held_out)
    say(f"\n{held_out.verdict}", "bold")
    for note in filter(None, [held_out.against_strong_alone, *held_out.notes]):
        say(note)
    cut_short = capped and len(held_out.tuned.rows) < held_out.test_rows
    if cut_short and not held_out.gain.clear and held_out.looks == 1:
        say(f"To test this variant on all the rows: {command()} eval {shlex.quote(str(out))}")
    say(
        f"\nSearch: {counted(search.spent.calls, 'call')}. Report: {counted(held_out.spent.calls, 'call')}. "
        f"{paid(result.usage)}"
    )
    say(f"Variant {result.variant.id} is in {out}. Its prompts: {command()} show {shlex.quote(str(out))}")
    if result.name:
        say(f"It is also {result.variant.task.name}/{result.name}.")
    if result.others:
        say(f"Cheaper variants: {'; '.join(f'{v.id} ({name})' for name, v in result.others.items())}.")
    if result.run_id:
        say(f"MLflow run {result.run_id}. Open MLflow with: {command()} ui")


def _search(search: Search, *, has_checks: bool) -> None:
    if search.funnel:
        _funnel(search.funnel, has_checks=has_checks)
    finalists = [c for c in search.candidates if c.stage in DECISIONS]
    if finalists:
        compared = f"{counted(len(search.candidates), 'candidate')} compared"
        is_all = len(finalists) == len(search.candidates)
        say(f"\nOn dev: {compared if is_all else f'{len(finalists)} of the {compared} (--json lists all)'}", "bold")
        table(
            ["Choosing the", "Candidate", ">Rows", ">Score", "Outcome"],
            [(DECISIONS[c.stage], _short_name(c), c.rows, f"{100 * c.score:.1f}", c.outcome) for c in finalists],
        )
    if search.stop_reason == "budget":
        say("The search reached its cap, and ended with the best variant so far.")
    for note in search.notes:
        say(note)


def _short_name(candidate: Tried) -> str:
    """Return the candidate's name. The comparing critics all follow one loop, which is named only on its own line."""
    if candidate.stage != "compare":
        return candidate.name
    prompt = re.search(r", then a critic (with .*) compares$", candidate.name)
    return prompt[1] if prompt else f"none ({candidate.name})"


def _funnel(funnel: Funnel, *, has_checks: bool) -> None:
    say(
        f"\nCritiques: {funnel.asked} asked for, {funnel.proposed} proposed, {funnel.helped} helped, "
        f"{funnel.kept} kept as examples",
        "bold",
    )
    say(f"  {funnel.faulty_drafts} of {funnel.drafts} train drafts had a fault for the critic to find.")
    lost = {
        "approved a faulty draft": funnel.missed_the_fault,
        "were refused, empty, cut off or unreadable": funnel.unreadable,
        "gave the label away": funnel.gave_the_label,
        "did harm": funnel.harmful,
        "did no more than a repair without the critique": funnel.useless,
    }
    if any(lost.values()):
        say("  Of those asked for, " + ", ".join(f"{n} {why}" for why, n in lost.items() if n) + ".")
    if funnel.faulty_drafts and not funnel.helped:
        lead = "No critique added to what the checks say." if has_checks else "No critique helped."
        say(f"  {lead} A metric that explains its score, or a stronger --teacher, gives better ones.")
        if 2 * funnel.harmful > funnel.proposed:
            say("  Most rewrites did harm, so the fault may be the refiner's: see [refine] in the task file.")


def _chosen(variant: Variant, search: Search) -> None:
    settings = vars(variant.settings)
    depth = (
        f"{variant.method}, up to {counted(variant.settings.rounds, 'round')}" if settings["rounds"] else "draft only"
    )
    say(f"\nChosen: {depth}", "bold")
    for name, step in variant.steps.items():
        if step.examples and (settings["rounds"] or name == "draft"):
            shown = f"the nearest {step.nearest} of " if step.nearest else ""
            say(f"  The {name} step is shown {shown}{counted(len(step.examples), 'example')}.")
        own = with_rules(step.instructions, ())
        if any(with_rules(c.instructions, ()) == own for c in search.candidates if c.instructions):
            # The comparing critic's instructions may end in a list of answers, of which one line says nothing.
            added = f"Added to the {name} step's instructions: {own.splitlines()[-1]}"
            say("  The compare step has tuned instructions." if name == "compare" else f"  {added}")
    drafter = variant.steps["draft"]
    if rules := rules_in(next(iter(drafter.predictors.values()), drafter).instructions):
        say(f"  Every step is told {counted(len(rules), 'rule')}, learned from failures on train rows:")
        for rule in rules:
            say(f"  - {rule}")
    if not settings["rounds"]:
        return
    for reviewer in settings.get("trained", ()):
        say(f"  A reviewer was trained on the labels, and takes no call. {reviewer.describe()}")
    if settings.get("weights"):
        enough = settings["stop_probability"]
        until = f" Attempts are made until that is {enough}." if enough and enough > ANY else ""
        say(f"  The attempt with the highest p_correct is returned.{until}")
    if "critique" not in variant.steps:
        return
    if (repairs := settings.get("repair", ("rewrite",))) != ("rewrite",):
        say(f"  A fault is repaired by {', then '.join(REPAIRS.get(name, name) for name in repairs)}.")
    if settings.get("start_over"):
        say("  When a rewrite checks no better, it starts over from a new draft.")
    if compares := COMPARISON in settings.get("weights", ()):
        say("  When the best two answers are close, a critic compares them, and its verdict counts toward p_correct.")
    if known := settings.get("known_values"):
        first = ", ".join(f"{name}: {value}" for value, name in list(known.items())[:3])
        say(f"  Drafts are corrected by {counted(len(known), 'known value')} from the labels, with no call ({first}).")
    if settings.get("apply_edits"):
        say("  A critique that is written as edits is applied as it stands, with no model call.")
    if settings.get("review_passing"):
        say("  The critic reads drafts that pass the checks.")
    if settings.get("stop_confidence"):
        say(f"  A draft is left alone when each of its tokens has a probability above {settings['stop_confidence']}.")
    critic = variant.steps["critique"]
    if search.optimizer != "critique":
        say(f"  The critic's instructions: {critic.instructions}".replace("\n", "\n    "))
    if not (settings.get("ask_critic", True) or settings.get("review_passing")):
        escalates = any(c.name == STRONG_ALONE for c in search.candidates)  # That search tries no critic.
        lead = "The critic writes no feedback" if compares else "No critic is asked"
        say(f"  {lead}{'' if escalates else ': none was clearly worth its calls on dev'}.")
    elif not critic.examples:
        tried = any(c.examples for c in search.candidates if c.stage == "critique")
        say(f"  The critic has no examples{': no set of them improved it' if tried else ''}.")
    for number, example in enumerate(critic.examples[: critic.nearest or None], 1):
        _critique(number, example, variant)


def _critique(number: int, example: Example, variant: Variant) -> None:
    fields = example.fields
    given = describe(fields, [name for name in variant.task.inputs if name in fields])
    said = Critique(**fields["critique"]) if "critique" in fields else fields.get("feedback") or APPROVAL
    say(f"{number}. {_short(given)}\nDraft: {_short(fields.get('draft', ''))}".replace("\n", "\n   "))
    say(f"   Critique: {said}".replace("\n", "\n   "), "cyan")
    say(f"   ({effect(example)})", "dim")


def _ladder(held_out: HeldOut) -> None:
    def line(name: str, report: Report, against: Report | None) -> tuple[str, ...]:
        gain = against and report.against(against)
        step = (points(gain), f"{gain.fixed}/{gain.broken}") if gain else ("", "")
        return name, score(report), *step, *cost_cells(report, priced)

    say(f"\nHeld out: {counted(held_out.tuned.n, 'test row')}, with 95% intervals", "bold")
    rungs, priced = held_out.ladder, in_dollars(held_out.reports)
    names = {"untuned": "untuned loop", "tuned": "tuned (the variant)"}
    rows = [line(names.get(r.name, r.name), r, below) for r, below in zip(rungs, [None, *rungs], strict=False)]
    others = held_out.alternatives
    rows += [line(f"or: {report.name}", report, held_out.tuned) for report in others]
    table(["", ">Score", ">Step", ">Fixed/ broken", *cost_columns(priced)], rows)
    say(
        'Each step is the gain over the line above. For an "or" line, it is the gain over the variant.'
        if others
        else "Each step is the gain over the line above.",
        "dim",
    )


def _least_sure(report: Report) -> None:
    """Print the score that is left if a person takes the rows with the lowest `p_correct`."""
    if rows := [
        (f"the least sure {percent}%", f"{left.rows[0].p_correct or 0:.3f}", left.n, score(left))
        for percent, left in report.surest.items()
    ]:
        table(["If a person takes", ">Lowest p_correct left", ">Rows left", ">Their score"], rows)


def _parts(held_out: HeldOut) -> None:
    """Print the parts of the score, such as each field of a record, for the draft and for the variant."""
    before, after = held_out.draft.parts, held_out.tuned.parts
    if after:
        rows = [(name, f"{100 * before.get(name, 0):.1f}", f"{100 * value:.1f}") for name, value in after.items()]
        table(["Part of the score", ">Draft", ">Tuned"], rows)


def _reviewers(held_out: HeldOut) -> None:
    if rows := [(one.reviewer, one.changed, one.better, one.worse) for one in held_out.diagnosis.reviewers]:
        say("\nThe results that each reviewer changed", "bold")
        table(["Reviewer", ">Changed", ">Better", ">Worse"], rows)
        say("Each result is compared with its own first draft. Several reviewers may share one.", "dim")
        if any(reviewer == COMPARISON for reviewer, *_ in rows):
            say(f'For "{COMPARISON}", it is compared with the answer that led before the critic chose.', "dim")


def _example(held_out: HeldOut) -> None:
    """Print a row that refining improved, with its critique. If there is none, print one that tuning improved."""
    if refined := [row for row in held_out.tuned.scored if "better" in row.changes]:
        row = _best_example(refined, "refining improved")
        assert row.trajectory
        _labelled("Draft", row.trajectory.attempts[0].text)
        for reviewer, reason in reasons(row.trajectory).items():
            _labelled(f"Critique ({reviewer})", reason, "yellow")
        fixed_by = row.trajectory.attempts[row.trajectory.pick].fixed_by
        _labelled(f"Fix ({fixed_by})" if fixed_by else "Result", row.output, "cyan")
        return
    drafts = {row.key: row for row in held_out.draft.scored}
    pairs = [(drafts[row.key], row) for row in held_out.tuned.scored if row.key in drafts]
    if better := [after for before, after in pairs if (after.score or 0) > (before.score or 0)]:
        row = _best_example(better, "got better")
        _labelled("Before", drafts[row.key].output or drafts[row.key].error)
        _labelled("After", row.output, "cyan")


def _best_example(rows: list[RowResult], what: str) -> RowResult:
    """Return the row with the highest score and then the shortest input, and print a heading and that input."""
    row = min(rows, key=lambda row: (-(row.score or 0), len(str(row.inputs))))
    which = f"One of the {len(rows)} test rows" if len(rows) > 1 else "The one test row"
    say(f"\n{which} that {what}", "bold")
    say(f"  {_short(describe(row.inputs, list(row.inputs)))}".replace("\n", "\n  "))
    return row


def _labelled(label: str, value: object, style: str = "") -> None:
    say(f"  {label}: {_short(value)}".replace("\n", "\n    "), style)


def _short(value: object) -> str:
    text = as_text(value)
    half = SHOWN_CHARACTERS // 2
    return text if len(text) <= SHOWN_CHARACTERS else f"{text[:half]} [...] {text[-half:]}"


def _critic_line(diagnosis: Diagnosis) -> str:
    precision, recall, verdicts = diagnosis.precision, diagnosis.recall, counted(diagnosis.critiques, "verdict")
    if precision is None:
        return f"The critic approved in all of its {verdicts}{'' if recall is None else ', even of faulty texts'}."
    if recall is None:
        return f"The critic's precision is {precision:.2f} over {verdicts}: no text that it read had a fault."
    return f"The critic's precision is {precision:.2f} and its recall {recall:.2f}, over {verdicts}."


def _diagnosis(held_out: HeldOut) -> None:
    diagnosis = held_out.diagnosis
    if held_out.rounds == 0 and (diagnosis := diagnose(held_out.untuned)).critiques:
        say("The variant only drafts, so the lines below describe the untuned loop.")
    if diagnosis.critiques:
        say(_critic_line(diagnosis))
    for number, change in enumerate(diagnosis.rounds, 1):
        say(
            f"Round {number} rewrote {change.n}: {change.better} better ({change.fixed} fixed), "
            f"{change.worse} worse ({change.broken} broken)."
        )
    if diagnosis.rounds or (held_out.rounds and diagnosis.reviewers):
        say(f"Picking the best attempt on every row would score {100 * diagnosis.oracle_ceiling:.1f}.")
    faults(*held_out.reports)
