"""Choosing what follows the draft when no critic is asked: record each repair once, and replay every policy."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from statistics import median
from typing import NamedTuple

from redraft.core.errors import BadReplyError, BudgetSpentError, ModelError
from redraft.core.finding import ESCALATE
from redraft.models.meter import metering
from redraft.optimizers.candidates import Candidate
from redraft.optimizers.compare import decide
from redraft.optimizers.pairs import Pair
from redraft.optimizers.plan import FEWEST_ROWS
from redraft.optimizers.policies import FEWEST_ROWS_TO_FIT, OTHER_DRAFTERS, Option, Replayer, Situation, default_among
from redraft.optimizers.record import Recording, record, with_reviewers
from redraft.optimizers.trials import Trials
from redraft.programs.program import Program
from redraft.programs.reviewers.trained import TrainedReviewer
from redraft.programs.self_refine import SelfRefine
from redraft.programs.settings import EstimateSettings, LoopSettings

# What recording every repair usually takes on a row whose draft has a fault.
CALLS_PER_FAULTED_ROW = 4
MOST_WORDS_TO_AGREE = 60


class ChosenPolicy(NamedTuple):
    """The best loop with no critic, and what a critic that compares could be added to.

    Attributes:
        ranking: That loop if it has a `p_correct`, and otherwise the first that has one. More drafts may be of no
            use until a critic chooses among them.
        pairs: The close pairs that `ranking` ends with, by the dev rows' positions.
    """

    candidate: Candidate
    ranking: Candidate | None = None
    pairs: Mapping[int, Pair] = {}


def finds_faults(program: Program) -> bool:
    """Whether anything but a critic can fault one of the program's attempts."""
    spec = program.spec
    return bool(spec.checks or spec.reviewers or spec.output_type or getattr(program.settings, "known_values", None))


def has_open_policy(program: Program) -> bool:
    """Whether the search may choose the repairs. It keeps to a method, a repair or a rule that the user chose."""
    if type(program) is not SelfRefine or program.stop_when or program.select:
        return False
    usual, own = LoopSettings(), program.settings
    return own.repair == usual.repair and own.pick != "pairwise" and not own.start_over


def without_fitted_settings(program: Program) -> Program:
    """Return the program without the policy that an earlier search fitted, which holds only for its drafter."""
    if not (isinstance(program.settings, EstimateSettings) and program.settings.weights):
        return program
    program = program.with_settings(weights={}, trained=(), stop_probability=None)
    repair = getattr(program.settings, "repair", ())
    is_fitted = repair and (set(repair) <= {"resample", *OTHER_DRAFTERS} or ESCALATE in repair)
    return program.with_settings(repair=LoopSettings().repair) if is_fitted else program


def choose_repairs(
    trials: Trials, drafter: Candidate, rounds: int, trained: Sequence[TrainedReviewer], *, may_draft_again: bool
) -> ChosenPolicy:
    """Return the best policy on this drafter. Every policy's results go into the table."""
    trials.begin("repairs", "Recording each repair on dev rows")
    drafted = sorted(trials.evaluate(drafter))
    base = drafter.but("", rounds=rounds, ask_critic=False, review_passing=False, weights={}, trained=())
    can_fit = len(drafted) >= FEWEST_ROWS_TO_FIT
    situation = Situation(rounds, finds_faults(trials.program(base)), bool(trained) and can_fit)
    if can_fit and may_draft_again:
        situation = situation._replace(second_opinions=_second_opinions(trials, base, drafted, rounds))
    if len(situation.options()) == 1:
        return ChosenPolicy(drafter)
    loop = trials.program(base.but("", repair=tuple(situation.lines())))
    assert isinstance(loop, SelfRefine)
    recordings = record_dev_rows(trials, loop, drafted, situation)
    rows, plain = list(recordings), list(recordings.values())
    if len(rows) < FEWEST_ROWS_TO_FIT:
        situation = Situation(rounds, situation.finds_faults)
    if len(rows) < FEWEST_ROWS:
        trials.notes.append("The budget left no room to compare ways to repair a draft, so the default is kept.")
    reviewed = [
        with_reviewers(recording, loop, trained, trials.dev[row], trials.grade)
        for row, recording in zip(rows, plain, strict=True)
        if situation.has_trained_reviewers
    ]
    task = {"has_reviewers": bool(loop.spec.reviewers), "is_typed": bool(loop.spec.output_type)}
    replayer = Replayer(loop.settings, plain, reviewed, has_checks=bool(loop.spec.checks), **task)
    candidates, every = dict[Option, Candidate](), range(len(rows))
    for option in situation.options():
        settings = option.settings(replayer.weights(option, every)) | {"trained": tuple(trained) * option.is_reviewed}
        candidate = base.but(option.name, prompts=None, **settings) if option.repairs else drafter.but(option.name)
        candidates[option] = trials.needing(candidate, option.evidence)
        results = replayer.results(option, every) if len(rows) >= FEWEST_ROWS else {}
        replayed = {rows[place]: outcome for place, outcome in results.items()}
        trials.table[candidates[option]] = replayed if option.repairs else trials.table[drafter]
    default = candidates[default_among({option: trials.table[own] for option, own in candidates.items()})]
    chosen = decide(trials, "repair", default, [other for other in candidates.values() if other is not default])
    if not (ranking := [option for option in candidates if option.stop_probability]):
        return ChosenPolicy(chosen)
    option = max(ranking, key=lambda option: candidates[option] is chosen)
    pairs = {rows[place]: pair for place, pair in replayer.close_pairs(option, every).items()}
    return ChosenPolicy(chosen, candidates[option], pairs)


def _second_opinions(trials: Trials, base: Candidate, rows: Sequence[int], rounds: int) -> tuple[str, ...]:
    """Return the repairs to record on every row, as far as the calls allow.

    These are the other drafters or, with no labels for those, samples. Long texts never agree, so they get none.
    """
    results = trials.run(trials.program(base.but("", rounds=0)), [trials.dev[row] for row in rows])
    drafts = [result.trajectory.attempts[0] for result in results if result.trajectory]
    if not drafts or median(len(draft.text.split()) for draft in drafts) > MOST_WORDS_TO_AGREE:
        return ()
    faulted = sum(bool(draft.feedback) for draft in drafts)
    calls_per_row = (trials.calls_left - CALLS_PER_FAULTED_ROW * faulted) / len(results)
    others = tuple(name if name in base.prompts else "resample" for name in OTHER_DRAFTERS)
    return others[: max(0, min(rounds, int(calls_per_row)))]


def record_dev_rows(
    trials: Trials, loop: SelfRefine, rows: Sequence[int], situation: Situation
) -> dict[int, Recording]:
    """Record as many of these drafted dev rows as the calls allow. Return the recordings by the rows' positions."""
    lines = situation.lines()
    repairs = sum(max(line.always, line.while_faulted * situation.finds_faults) for line in lines.values())
    each_attempt = loop.with_settings(rounds=1, repair="resample").most_calls // 2
    errors: dict[int, ModelError] = {}

    def record_row(position: int) -> Recording | None:
        try:
            return record(loop, trials.dev[position], trials.grade, lines, trials.in_dollars)
        except ModelError as error:
            errors[position] = error
        except BadReplyError:  # A judge's reply was unreadable, so the row has no score.
            pass
        return None

    found: list[Recording | None] = []
    for batch in trials.in_batches(rows, max(1, repairs * each_attempt)):
        found += trials.map(record_row, batch)
    # A row whose draft has no fault may need no new call.
    with metering() as meter, suppress(BudgetSpentError):
        meter.closed = True
        found.extend(map(record_row, rows[len(found) :]))
    recordings = {position: recording for position, recording in zip(rows, found, strict=False) if recording}
    if 2 * len(errors) > len(recordings):
        raise errors[min(errors)]
    return recordings
