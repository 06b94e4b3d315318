"""The baselines that a tuned loop must beat on the test rows. All but `NoModel` use its drafter."""

import math
from collections.abc import Sequence
from typing import Any

from redraft.core.errors import BadReplyError
from redraft.optimizers.loop import with_prompts
from redraft.programs.methods.best_of_n import BestOfN
from redraft.programs.methods.draft import Draft
from redraft.programs.methods.self_consistency import SelfConsistency
from redraft.programs.program import Program
from redraft.programs.reviewers.trained import TrainedReviewer
from redraft.programs.runnable import Runnable
from redraft.programs.self_refine import SelfRefine
from redraft.programs.tree import Tree

UNTUNED, GENERIC = "untuned", "generic feedback"
MOST_SAMPLES = 8


def baselines_of(student: Program, tuned: Runnable, drafts_worth: float) -> dict[str, Runnable]:
    """Return the untuned loop, sampling, and rewriting with no critic.

    `drafts_worth` is how many drafts have as many tokens as one run of the tuned program. Sampling gets at least that.
    """
    untuned, samples = with_prompts(student, tuned, ["draft"]), min(MOST_SAMPLES, math.ceil(drafts_worth))
    baselines: dict[str, Runnable] = {UNTUNED: untuned}
    if untuned.spec.checks:
        samples = max(2, samples, min(MOST_SAMPLES, 1 + student.rounds))
        baselines[f"best of {samples} by the checks"] = _loop(untuned, repair="resample", rounds=samples - 1)
    else:
        own, samples = untuned.deepcopy(), max(3, samples)
        vote = SelfConsistency(own.spec, own.step_models, drafter=own.drafter, samples=samples, feedback="self")
        baselines[f"vote of {samples}"] = vote
    if untuned.refiner:
        baselines[GENERIC] = _loop(untuned, repair="improve", rounds=max(1, tuned.rounds), feedback="self")
    return baselines


class NoModel(Draft):
    """Answers with the first trained reviewer that can write a whole output. A row that none can answer fails."""

    def __init__(self, program: Runnable, trained: Sequence[TrainedReviewer]) -> None:
        super().__init__(program.spec, program.step_models, feedback="self")
        self.trained = trained

    def draft(self, tree: Tree, sample: int = 0, **options: Any) -> str:
        for reviewer in self.trained:
            if (answer := reviewer.answer(tree.inputs)) is not None:
                return answer
        raise BadReplyError("no trained reviewer could answer")


def only_samples(program: Runnable) -> bool:
    """Whether the program draws more drafts, and asks no critic or reviewer about them."""
    if isinstance(program, SelfRefine):
        policy = program.policy
        reads_feedback = policy.critic_explains or policy.critic_reviews or policy.critic_compares or program.reviewers
        return set(policy.repairs) == {"resample"} and not reads_feedback
    return isinstance(program, SelfConsistency | BestOfN)


def _loop(program: Program, **settings: Any) -> Program:
    own = program.deepcopy()
    loop = SelfRefine(own.spec, own.step_models, ask_critic=False, pick="last", **settings)
    loop.drafter, loop.refiner = own.drafter, own.refiner or loop.refiner
    return loop
