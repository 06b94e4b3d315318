"""Changes to Hard-8's tuned loop that might gain more. Each is tried on dev, with examples from train."""

from collections.abc import Callable, Iterator
from functools import partial

import dspy

from redraft import Critique, SelfRefine, Task
from redraft.core.errors import BadReplyError
from redraft.core.threads import DEFAULT_THREADS
from redraft.core.trajectory import StopReason
from redraft.core.value import Row
from redraft.evaluation.runner import run_rows
from redraft.programs.rules import gained_nothing
from redraft.programs.steps import Critic
from redraft.programs.tree import Tree

MORE_EXAMPLES = 8


def four_rounds(task: Task, tuned: SelfRefine) -> SelfRefine:
    return tuned.with_settings(rounds=4)


def eight_examples(task: Task, tuned: SelfRefine) -> SelfRefine:
    """The further ones are the metric's own messages."""
    program = tuned.deepcopy()
    demos = program.critic.predict.demos
    shown = {demo["task_input"] for demo in demos}
    for row, draft, feedback in _faulty_drafts(task, tuned):
        example = program.critic.example(row, draft, Critique.read(feedback))
        if len(demos) < MORE_EXAMPLES and example["task_input"] not in shown:
            demos.append(example)
    return program


class ChecklistCritic(dspy.Module):
    """Says yes or no to each concept. The refiner gets the noes, in the form of its own examples."""

    def __init__(self, critic: Critic) -> None:
        super().__init__()
        self.critic = critic

    def forward(self, inputs: Row, draft: str) -> Critique:
        lines = self.critic(inputs, draft).feedback.splitlines()
        missing = [line.removesuffix(": no") for line in lines if line.endswith(": no")]
        return Critique.read(f"Missing: {', '.join(missing)}.") if missing else Critique(verdict="approve")


def checklist(task: Task, tuned: SelfRefine) -> SelfRefine:
    """On the drafts of the tuned critic's own examples."""
    critic = Critic(tuned.assignment, tuned.lm, "For each concept, say whether the draft has that word: yes or no.")
    rows = {tuned.assignment.describe(row): row for row in task.splits.train}
    for demo in tuned.critic.predict.demos:
        row, draft = rows[demo["task_input"]], demo["draft"]
        missing = task.metric(row, draft).feedback.removeprefix("Missing: ").partition(".")[0].split(", ")
        marks = "\n".join(f"{concept}: {'no' if concept in missing else 'yes'}" for concept in row["concepts"])
        critic.predict.demos.append(critic.example(row, draft, Critique.read(marks)))
    return _with_critic(task, tuned, ChecklistCritic(critic))


class TwoOpinions(dspy.Module):
    """The greedy critique, and then a sampled one."""

    calls = 2

    def __init__(self, critic: Critic) -> None:
        super().__init__()
        self.critic = critic

    def forward(self, inputs: Row, draft: str) -> Critique:
        first: Critique = self.critic(inputs, draft)
        try:
            said = dict.fromkeys([first.feedback, self.critic(inputs, draft, sample=1).feedback])
        except BadReplyError:
            return first
        return Critique.read(" ".join(said)) if any(said) else first


def two_opinions(task: Task, tuned: SelfRefine) -> SelfRefine:
    return _with_critic(task, tuned, TwoOpinions(tuned.critic))


class Resampling(SelfRefine):
    """After a rewrite that checks no better, samples another rewrite of the best text."""

    def grow(self, tree: Tree) -> StopReason:
        chain, stuck = [tree.add(self.draft(tree))], False
        for number in range(1, self.settings.rounds + 1):
            if self.stop_after_writing(tree) == "checks_passed":
                return "checks_passed"
            history, sample = (0, number) if stuck else (self.settings.history_tokens, 0)
            try:
                tree.add(self.refiner(tree.inputs, [tree[n] for n in chain], history, sample), parent=chain[-1])
                stuck = gained_nothing(tree.attempts)
            except BadReplyError:
                stuck = True
            chain += [] if stuck else [tree.last]
        return "round_limit"


def _with_critic(task: Task, tuned: SelfRefine, critic: dspy.Module) -> SelfRefine:
    return SelfRefine(task, tuned.lm, critic=critic, rounds=tuned.settings.rounds, pick=tuned.settings.pick)


def _faulty_drafts(task: Task, tuned: SelfRefine) -> Iterator[tuple[Row, str, str]]:
    rows = task.splits.train[: 2 * MORE_EXAMPLES]
    drafts = run_rows(tuned.with_settings(rounds=0), rows, task.metric, threads=DEFAULT_THREADS)
    for row, result in zip(rows, drafts.rows, strict=True):
        if result.output and not (score := task.metric(row, result.output)).passed:
            yield row, result.output, score.feedback


IDEAS: dict[str, Callable[[Task, SelfRefine], SelfRefine]] = {
    "draft": lambda task, tuned: tuned.with_settings(rounds=0),
    "critique": lambda task, tuned: tuned,
    "four-rounds": four_rounds,
    "eight-examples": eight_examples,
    "checklist": checklist,
    "two-opinions": two_opinions,
}
# For the loop on the check's messages alone. Each takes the arguments of `SelfRefine`.
CHECK_IDEAS: dict[str, Callable[..., SelfRefine]] = {
    "plain": SelfRefine,
    "no-history": partial(SelfRefine, history_tokens=0),
    "resample": Resampling,
    "critique": partial(SelfRefine, start_over=True),
}
