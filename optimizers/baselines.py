"""What a tuned loop must beat to be worth its calls."""

import math
from collections.abc import Sequence

from redraft.optimizers.faults import fault_shares
from redraft.optimizers.halving import leader, mean_cost, shared_rows
from redraft.optimizers.trials import Contender, Trials
from redraft.programs.methods.best_of_n import BestOfN
from redraft.programs.methods.self_consistency import SelfConsistency
from redraft.programs.program import Program
from redraft.programs.self_refine import SelfRefine

UNTUNED, GENERIC = "untuned", "generic feedback"
MOST_SAMPLES = 8


def baselines_of(trials: Trials, untuned: Program, finalists: Sequence[Contender]) -> list[Contender]:
    """The untuned loop, sampling at the leader's tokens, and a rewrite with no critic. All have the same drafter."""
    drafts, best, rows = finalists[0], leader(trials, finalists)[0], shared_rows(trials, finalists)
    extra = mean_cost(trials, best, rows) / max(1.0, mean_cost(trials, drafts, rows)) - 1 if rows else 1
    # Checks end the sampling as soon as they pass.
    resampled = max(fault_shares(trials)[0], 0.1) if untuned.spec.checks else 1.0
    samples = min(MOST_SAMPLES, max(2, 1 + math.ceil(extra / resampled)))
    found = [Contender(UNTUNED, untuned), sampling(untuned, samples)]
    if untuned.refiner:
        found.append(generic_feedback(untuned, best.program.settings.rounds))
    return found


def generic_feedback(program: Program, rounds: int) -> Contender:
    return Contender(GENERIC, _loop(program, repair="improve", rounds=max(1, rounds), feedback="self"))


def sampling(program: Program, samples: int) -> Contender:
    """The same checks choose among the samples. With none, the samples vote."""
    if program.spec.checks:
        loop = _loop(program, repair="resample", rounds=samples - 1, feedback="checks")
        return Contender(f"best of {samples} by the checks", loop)
    voters, samples = program.deepcopy(), max(3, samples)
    vote = SelfConsistency(voters.spec, voters.step_models, drafter=voters.drafter, samples=samples, feedback="self")
    return Contender(f"vote of {samples}", vote)


def only_samples(program: Program) -> bool:
    """Whether it draws more drafts, and reads no feedback."""
    settings = vars(program.settings)
    resamples = (
        settings.get("repair") == ("resample",) and not settings["review_passing"] and not settings["ask_critic"]
    )
    return resamples or isinstance(program, SelfConsistency | BestOfN)


def _loop(program: Program, **settings: object) -> Program:
    own = program.deepcopy()
    recorded = {name: 1.0 for name in own.settings.to_record() if getattr(own.settings, name)}
    loop = SelfRefine(own.spec, own.step_models, ask_critic=False, pick="last", **recorded, **settings)  # type: ignore[arg-type]
    loop.drafter, loop.refiner = own.drafter, own.refiner or loop.refiner
    return loop
