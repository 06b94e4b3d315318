"""A trajectory in the terminal: a chain round by round as it happens, and anything else as a tree."""

from collections.abc import Callable

from rich.console import Console, Group
from rich.text import Text
from rich.tree import Tree

from redraft.cli.terminal import plain, say
from redraft.core.attempt import END_RESULT, Attempt
from redraft.core.finding import COMPARISON, CRITIC
from redraft.core.trajectory import Trajectory
from redraft.evaluation.credit import compared

STOPS = {
    "approved": "the critic approved",
    "checks_passed": "no check or reviewer found a fault",
    "score_reached": "the score threshold was reached",
    "repeated": "the output repeated itself",
    "unchanged": "the output hardly changed",
    "round_limit": "the round limit was reached",
    "bad_reply": "a reply was unusable",
    "sampled": "all samples were drawn",
    "agreed": "the samples agreed",
    "confident": "the answer looked sure enough",
    "no_gain": "a round brought no gain",
    "not_preferred": "the judge did not prefer the rewrite",
    "no_feedback": "no reviewer gave feedback to act on",
    "budget": "the budget ran out",
}


def as_they_come() -> Callable[[int, Attempt], None]:
    """An attempt is reported again whenever more is known of it, and only the news is printed."""
    shown: dict[int, list[Text]] = {}
    rounds: list[int] = []
    latest = None

    def show(index: int, attempt: Attempt) -> None:
        nonlocal latest
        if index not in shown:
            rounds.append(rounds[-1] + (not attempt.fixed_by) if index else 0)
        parts = _parts(attempt, "  ")
        news = [part for part in parts if part not in shown.get(index, ())]
        if news and index != latest:
            title, latest = _title(attempt, rounds[index]), index
            say(title[0].upper() + title[1:] + " (continued)" * (index in shown), "bold")
        for part in news:
            Console().print(part, soft_wrap=True)
        shown[index] = parts

    return show


def as_a_tree(trajectory: Trajectory) -> None:
    root = Tree(plain("Attempts", "bold"))
    nodes: list[Tree] = []
    for index, attempt in enumerate(trajectory.attempts):
        title = ", ".join(filter(None, [f"#{index + 1}", attempt.note, "picked" * (index == trajectory.pick)]))
        parent = root if attempt.parent is None else nodes[attempt.parent]
        nodes.append(parent.add(Group(plain(title, "bold"), *_parts(attempt, ""))))
    Console().print(root)


def ending(trajectory: Trajectory, *, is_chain: bool) -> None:
    faults = f" Unusable replies: {'; '.join(trajectory.bad_replies)}." if trajectory.bad_replies else ""
    number = sum(not attempt.fixed_by for attempt in trajectory.attempts[1 : trajectory.pick + 1])
    picked = _title(trajectory.attempts[trajectory.pick], number) if trajectory.pick else "the draft"
    if trajectory.is_end_result:
        picked = END_RESULT
    else:
        say(f"\nStopped because {STOPS.get(trajectory.stop_reason, trajectory.stop_reason)}.{faults}")
    if trajectory.pick in compared(trajectory)[1:]:
        say("The critic compared the best two answers, and its verdict changed the output.")
    invalid = ", which is not valid" * trajectory.attempts[trajectory.pick].invalid
    say(f"Output ({picked if is_chain else f'#{trajectory.pick + 1}'}{invalid})", "bold")
    say(trajectory.output)
    if trajectory.failed_required:
        say(f"This output fails a required check: {', '.join(trajectory.failed_required)}.", "bold red")


def _title(attempt: Attempt, round_number: int) -> str:
    if attempt.note == END_RESULT:
        return "result"
    if attempt.fixed_by:
        return f"a fix by {attempt.fixed_by}"
    return f"round {round_number}" + ", a new draft" * (attempt.parent is None) if round_number else "draft"


def _parts(attempt: Attempt, indent: str) -> list[Text]:
    notes = []
    if score := attempt.score:
        said = "passed" if score.passed else f"{score.value:.2f}. {score.feedback}"
        notes.append((f"Invalid: {score.feedback}" if attempt.invalid else f"Checks: {said}", "yellow"))
    for finding in attempt.findings:
        if finding.objects and not finding.weight and finding.source != CRITIC:
            notes.append((f"Reviewer {finding.source}: {finding.message}", "yellow"))
    if verdict := attempt.finding(COMPARISON):
        notes.append((f"Critic, comparing two close answers: {verdict.value:.2f} for this one", "cyan"))
    if attempt.p_correct is not None:
        notes.append((f"p_correct: {attempt.p_correct:.2f}", "magenta"))
    if attempt.rating is not None:
        steps = ", ".join(f"{value:.2f}" for value in attempt.step_scores)
        notes.append((f"Rated {attempt.rating:.2f}" + (steps and f" (steps: {steps})"), "magenta"))
    if critique := attempt.critique:
        notes += [(f"Evidence: {critique.evidence}", "green")] if critique.evidence else []
        notes.append((f"Critic: {critique}", "cyan"))
    return [plain(attempt.text), *(plain(indent + note.replace("\n", f"\n{indent}  "), style) for note, style in notes)]
