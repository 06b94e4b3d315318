"""Reports as terminal text."""

import shlex
from pathlib import Path

from redraft.cli.start import command
from redraft.cli.terminal import duration, say, table
from redraft.core.critique import Critique
from redraft.core.text import counted
from redraft.core.usage import Usage
from redraft.evaluation.diagnosis import diagnose
from redraft.evaluation.heldout import HeldOut
from redraft.evaluation.report import Report
from redraft.evaluation.stats import Sensitivity
from redraft.evaluation.verdicts import detectable, no_verdict, points, score
from redraft.jobs.compare import Ranking
from redraft.jobs.compile import Compiled
from redraft.jobs.estimate import Estimate
from redraft.optimizers.record import Funnel, Search
from redraft.variants.prompts import effect
from redraft.variants.variant import Variant


def estimate(plan: Estimate) -> None:
    cost = f", about ${plan.expected_cost:.2f}" if plan.expected_cost else ""
    basis = "at this model's last speed here" if plan.timed_here else "a guess, as this model has not been timed here"
    say(f"Searching on {plan.train_rows} train and {plan.dev_rows} dev rows, then testing on up to {plan.test_rows}.")
    say(
        f"About {plan.expected_calls} calls{cost}, at most {plan.most_calls}; up to {plan.search_calls} for the search."
    )
    say(f"About {duration(plan.expected_seconds)} ({basis}).")


def sensitivity(expected: Sensitivity) -> None:
    say(f"If scores are pass or fail: {detectable(expected)} Graded scores need fewer rows.")


def compiled(result: Compiled, out: Path, *, capped: bool) -> None:
    search, held_out = result.search, result.held_out
    _search(search)
    _chosen(result.variant, search)
    if held_out.sound:
        _held_out(held_out)
    say(f"\n{held_out.verdict}", "bold")
    for note in held_out.notes:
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
    if result.run_id:
        say(f"MLflow run {result.run_id}. Open MLflow with: {command()} ui")


def evaluation(report: Report) -> None:
    if reason := no_verdict(report):
        say(reason, "bold")
        return say(usage_line(report.usage))
    say(f"Score {score(report)} on {counted(report.n, 'row')} (95% interval).", "bold")
    for name, value in report.parts.items():
        say(f"  {name}: {100 * value:.1f}")
    faults(report)
    if report.skipped:
        say(f"The budget ran out: the score leaves out {counted(report.skipped, 'unfinished row')}.")
    return say(usage_line(report.usage))


def rankings(found: list[Ranking]) -> None:
    if not found:
        say("There are no results yet. `redraft compile` and `redraft eval` store them.")
    for ranking in found:
        say(f"{ranking.task}, on the {counted(ranking.entries[0].report.n, 'row')} that all share", "bold")
        models = len({entry.model for entry in ranking.entries}) > 1
        table(
            [
                "Variant",
                *["Model"] * models,
                ">Score [95%]",
                ">Against the first",
                ">Calls/row",
                ">Tokens/row",
                ">Errors",
            ],
            [
                (
                    entry.label + " *" * entry.efficient,
                    *[entry.model] * models,
                    score(entry.report),
                    points(entry.behind) if entry.behind else "",
                    f"{entry.report.calls_per_row:.1f}",
                    f"{entry.report.tokens_per_row:.0f}",
                    entry.report.errors,
                )
                for entry in ranking.entries
            ],
        )
        say("* Nothing above it uses fewer tokens. Differences are paired, and widened for the number of pairs.", "dim")
        if ranking.left_out:
            say(f"Left out, as scored on under half as many rows: {'; '.join(ranking.left_out)}.", "dim")
        say(f"{ranking.verdict}\n")


def usage_line(usage: Usage) -> str:
    return f"Needs {counted(usage.calls, 'call')} and {usage.tokens:,} tokens. {paid(usage)}"


def paid(usage: Usage) -> str:
    cost = f" (${usage.paid.cost:.4f})" if usage.paid.cost else ""
    return f"This run paid for {counted(usage.paid.calls, 'call')} and {usage.paid.tokens:,} tokens{cost}."


def _search(search: Search) -> None:
    if search.funnel:
        _funnel(search.funnel)
    # Of the policies, one for each depth is enough to read.
    ranked = sorted(search.candidates, key=lambda c: (c.outcome == "chosen", c.score, -len(c.name)))
    best = {(c.stage, c.name.partition(",")[0]): c for c in ranked}.values()
    finalists = [c for c in search.candidates if c in best and (c.outcome != "dropped early" or c.stage == "method")]
    if finalists:
        say(
            f"\nOn dev: the finalists of {len(search.candidates)} candidates",
            "bold",
        )
        table(
            ["Stage", "Candidate", ">Rows", ">Score", "Outcome"],
            [(c.stage, c.name, c.rows, f"{100 * c.score:.1f}", c.outcome) for c in finalists],
        )
    if search.stop_reason == "budget":
        say("The search reached its cap, and ended with the best variant so far.")
    for note in search.notes:
        say(note)


def _funnel(funnel: Funnel) -> None:
    say(
        f"\nCritiques: {funnel.proposed} proposed, {funnel.helped} helped, {funnel.kept} kept (beside approvals)",
        "bold",
    )
    say(f"  {funnel.faulty_drafts} of {funnel.drafts} train drafts had a fault for the critic to find.")
    lost = {
        "approved a faulty draft": funnel.missed_the_fault,
        "were empty, cut off or unreadable": funnel.unreadable,
        "gave the label away": funnel.gave_the_label,
        "did harm": funnel.harmful,
        "did no more than a rewrite without feedback": funnel.useless,
    }
    if any(lost.values()):
        say(
            f"  Of {funnel.asked} critiques asked for, " + ", ".join(f"{n} {why}" for why, n in lost.items() if n) + "."
        )
    if funnel.faulty_drafts and not funnel.helped:
        say("  No critique helped. A metric that explains its score, or a stronger --teacher, gives better ones.")
        if 2 * funnel.harmful > funnel.proposed:
            say("  Most rewrites did harm, so the fault may be the refiner's: see [refine] in the task file.")


def _chosen(variant: Variant, search: Search) -> None:
    settings = variant.settings
    for winner in (c for c in search.candidates if c.outcome == "chosen" and c.stage in ("draft", "refine")):
        if winner.examples:
            say(f"\nChosen for the {winner.stage} step: {counted(len(winner.examples), 'example')}", "bold")
    if settings.rounds == 0:
        return
    if "critique" not in variant.steps:
        say(f"\nChosen: {variant.method}", "bold")
        return
    examples = variant.steps["critique"].examples
    say(f"\nChosen: {variant.method}, up to {counted(settings.rounds, 'round')}", "bold")
    if getattr(settings, "start_over", False):
        say("  When a rewrite checks no better, it starts over from a new draft.")
    if any(c.instructions and c.outcome == "chosen" for c in search.candidates) or search.optimizer != "critique":
        say(f"  The critic's instructions: {variant.steps['critique'].instructions}".replace("\n", "\n    "))
    if not getattr(settings, "ask_critic", True):
        say("  The checks' messages alone: a critic added nothing that paid for its calls.")
    elif not examples:
        why = ": no set of them beat the critic without" if search.optimizer == "critique" else ""
        say(f"  The critic has no examples{why}.")
    for number, example in enumerate(examples, 1):
        say(f"{number}. {example.fields['task_input']}\nDraft: {example.fields['draft']}".replace("\n", "\n   "))
        say(f"   Critique: {Critique(**example.fields['critique'])}".replace("\n", "\n   "), "cyan")
        say(f"   ({effect(example)})", "dim")


def _held_out(held_out: HeldOut) -> None:
    say(f"\nHeld out: {counted(held_out.tuned.n, 'test row')}, with 95% intervals", "bold")
    rows = []
    for report in held_out.reports:
        gain = report.against(held_out.draft)
        against = ("", "") if report is held_out.draft else (points(gain), f"{gain.fixed}/{gain.broken}")
        rows.append(
            (report.name, score(report), *against, f"{report.calls_per_row:.1f}", f"{report.tokens_per_row:.0f}")
        )
    table(["", ">Score", ">Over the draft", ">Fixed/ broken", ">Calls /row", ">Tokens /row"], rows)
    diagnosis = held_out.diagnosis
    if held_out.rounds == 0 and (diagnosis := diagnose(held_out.untuned)).critiques:
        say("The variant only drafts, so the lines below are of the untuned loop.")
    if diagnosis.critiques:
        precision, recall = ("none" if v is None else f"{v:.2f}" for v in (diagnosis.precision, diagnosis.recall))
        say(f"The critic's precision is {precision} and its recall {recall}, over {diagnosis.critiques} verdicts.")
    for number, change in enumerate(diagnosis.rounds, 1):
        say(
            f"Round {number} rewrote {change.n}: {change.better} better ({change.fixed} fixed), "
            f"{change.worse} worse ({change.broken} broken)."
        )
    if diagnosis.rounds:
        say(f"Oracle's ceiling, if the metric picked each row's attempt: {100 * diagnosis.oracle_ceiling:.1f}.")
    for report in held_out.reports:
        faults(report, f"{report.name}: ")


def faults(report: Report, lead: str = "") -> None:
    if failed := [row for row in report.scored if row.status == "error"]:
        say(f"{lead}{counted(len(failed), 'row')} failed and scored 0. The first: {failed[0].error}")
    if lost := [row for row in report.rows if row.lost]:
        say(f"{lead}The score leaves out {counted(len(lost), 'row')} that a model failed. The first: {lost[0].error}")
    if report.bad_replies:
        replies = "1 reply was" if report.bad_replies == 1 else f"{report.bad_replies} replies were"
        say(f"{lead}{replies} empty, cut off or unreadable; the last good attempt was kept.")
