"""Replay policies, and the search's whole choice among them, on the recorded attempts. It makes no model call.

    python benchmarks/lab_replay.py [--dev-rows 40] [--splits 200]
    python benchmarks/lab_replay.py --policy repair=hint,resample rounds=2 [--policy ...]

A set's recorded rows stand for all of its inputs. Each split draws dev rows from them with replacement. The search
fits `p_correct` and chooses a policy on those, and its choice is then scored on the rows' own terms: a row that was
drawn is scored with weights that were fitted without it. Regret is the best policy's score less the choice's.
"""

import argparse
import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from lab.recordings import FOLDER, RecordedRow, load, without_checks

from redraft.cli.options import pairs
from redraft.core.errors import InputError
from redraft.evaluation.stats import mean_interval
from redraft.optimizers.choose import Outcome, choose, mean
from redraft.optimizers.policies import BEST_OF_N, OTHER_DRAFTERS, Option, Replayer, Situation, default_among
from redraft.optimizers.record import Recording
from redraft.optimizers.replay import FOLDS, NotRecordedError, replay
from redraft.programs.policy import policy_for
from redraft.programs.settings import LoopSettings
from redraft.programs.steps.votes import plurality

ROUNDS = LoopSettings().rounds


@dataclass
class Lab:
    """One set's recorded rows, with every policy that a compile would try on them."""

    rows: Sequence[RecordedRow]
    has_checks: bool = True

    def __post_init__(self) -> None:
        plain, reviewed = [row.plain for row in self.rows], [row.reviewed or row.plain for row in self.rows]
        self.replayer = Replayer(LoopSettings(), plain, reviewed, has_checks=self.has_checks)
        is_reviewed = any(row.reviewed for row in self.rows)
        self.options = Situation(ROUNDS, self.has_checks, is_reviewed, OTHER_DRAFTERS).options()
        self.every_row = range(len(self.rows))
        self.results = {option: self.replayer.results(option, self.every_row) for option in self.options}

    def split(self, dev: Sequence[int]) -> list[Outcome]:
        """Return the outcomes on all rows of the policy that `choose` picks, the dev maximum, and the best policy."""
        table = {option: self.replayer.results(option, dev) for option in self.options}
        truth = {option: self._on_all_rows(option, dev) for option in self.options}
        highest = max(table, key=lambda option: mean(table[option]).score)
        return [truth[choose(table, default_among(table))], truth[highest], max(truth.values())]

    def _on_all_rows(self, option: Option, dev: Sequence[int]) -> Outcome:
        if option.stop_probability is None:
            return mean(self.results[option])
        fitted = self.replayer.weights(option, dev)
        without = [self.replayer.weights(option, [row for row in dev if row % FOLDS != fold]) for fold in range(FOLDS)]
        weights = [without[row % FOLDS] if row in dev else fitted for row in self.every_row]
        return mean({row: self.replayer.outcome(option, weights[row], row) for row in self.every_row})

    @property
    def peer(self) -> dict[int, Outcome]:
        """Few-shot with `BestOfN`: the greedy draft, and then samples until one passes the checks."""
        return next(results for option, results in self.results.items() if option.name == BEST_OF_N)

    @property
    def oracle(self) -> float:
        """The score if the metric picked each row's best recorded attempt, which no program can do."""
        takes = ([take for view in row[1:] for line in view.values() for take in line] for row in self.rows)
        return fmean(max([0.0, *(score for take in row for score in take.scores)]) for row in takes)


def policies_table(labs: dict[str, Lab], given: Sequence[Sequence[str]]) -> list[list[str]]:
    results: dict[str, dict[str, dict[int, Outcome]]] = {}
    for name, lab in labs.items():
        for option, found in lab.results.items():
            results.setdefault(option.name, {})[name] = found
        for words in given:
            settings = LoopSettings.checked(ask_critic=False, **pairs("--policy", list(words)))
            policy = policy_for(settings, has_checks=True)
            results.setdefault(" ".join(words), {})[name] = {
                n: replay(policy, row.plain) for n, row in enumerate(lab.rows)
            }
    table = [
        [
            "Policy: score (calls a row)",
            *(f"{name}, {len(lab.rows)} rows" for name, lab in labs.items()),
            "Over `BestOfN`",
        ]
    ]
    for policy, by_set in results.items():
        cells = [_cell(mean(by_set[name])) if name in by_set else "" for name in labs]
        gains = [own.score - labs[name].peer[row].score for name in by_set for row, own in by_set[name].items()]
        table.append([policy, *cells, gain_with_interval(gains) * any(gains)])
    return [*table, ["the oracle", *(f"{100 * lab.oracle:.1f}" for lab in labs.values()), ""]]


def choice_table(labs: dict[str, Lab], dev_rows: int, splits: int) -> list[list[str]]:
    lines, rng = {}, random.Random(0)
    for name, lab in labs.items():
        outcomes = zip(*(lab.split(rng.choices(lab.every_row, k=dev_rows)) for _ in range(splits)), strict=True)
        (ours, top, best), peer = (mean(dict(enumerate(found))) for found in outcomes), mean(lab.peer)
        points = [peer.score, best.score, ours.score, ours.score - peer.score]
        points += [best.score - ours.score, best.score - top.score]
        lines[name] = [*(100 * value for value in points), ours.cost / peer.cost, top.cost / peer.cost]
    lines["mean"] = [fmean(column) for column in zip(*lines.values(), strict=True)]
    heads = ["`BestOfN`", "Best policy", "`choose`", "Over `BestOfN`", "Its regret", "Regret of the dev maximum"]
    formats = [".1f", ".1f", ".1f", "+.1f", ".1f", ".1f", ".2f", ".2f"]
    return [
        ["Set", *heads, "Tokens of `choose`, as a share of `BestOfN`'s", "Tokens of the dev maximum"],
        *([name, *map(format, values, formats)] for name, values in lines.items()),
    ]


def no_checks_table(labs: dict[str, Lab], dev_rows: int, splits: int) -> list[list[str]]:
    """Compare the search's choice with the better of the greedy draft and a vote, where no check was written."""
    lines, rng = {}, random.Random(0)
    for name, lab in labs.items():
        bare = Lab([without_checks(row) for row in lab.rows], has_checks=False)
        ours = fmean(bare.split(rng.choices(bare.every_row, k=dev_rows))[0].score for _ in range(splits))
        greedy, voted = (fmean(_voted(row.plain, samples) for row in bare.rows) for samples in (0, ROUNDS))
        lines[name] = [greedy, voted, ours, ours - max(greedy, voted)]
    lines["mean"] = [fmean(column) for column in zip(*lines.values(), strict=True)]
    formats = [".1f", ".1f", ".1f", "+.1f"]
    return [
        ["With no checks", "The greedy draft", "`majority` of four", "`choose`", "Over the better of those"],
        *([name, *map(format, (100 * value for value in values), formats)] for name, values in lines.items()),
    ]


def _voted(recording: Recording, samples: int) -> float:
    """Return the score of the commonest answer among the greedy draft and some samples. A tie goes to the draft."""
    takes = [take for take in (*recording["draft"], *recording["resample"][:samples]) if take.attempts]
    return takes[plurality([take.answers[0] for take in takes])].scores[0] if takes else 0.0


def gain_with_interval(gains: Sequence[float]) -> str:
    low, high = (2 * bound - 1 for bound in mean_interval([(1 + gain) / 2 for gain in gains]))
    return f"{100 * fmean(gains):+.1f} [{100 * low:+.1f}, {100 * high:+.1f}]"


def _cell(outcome: Outcome) -> str:
    return f"{100 * outcome.score:.1f} ({outcome.calls:.1f})"


def markdown(table: list[list[str]]) -> str:
    rule = ["---", *["--:"] * (len(table[0]) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (table[0], rule, *table[1:]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--recordings", type=Path, default=FOLDER)
    parser.add_argument("--policy", nargs="+", action="append", default=[], help="the loop's settings, as NAME=VALUE")
    parser.add_argument("--dev-rows", type=int, default=40)
    parser.add_argument("--splits", type=int, default=200, help="with 0, only the policies are replayed")
    options = parser.parse_args()
    labs = {name: Lab(rows) for name, rows in load(options.recordings).items()}
    try:
        print(markdown(policies_table(labs, options.policy)))
    except NotRecordedError as error:
        parser.exit(2, f"That policy needs an attempt that was not recorded: {error}.\n")
    except InputError as error:
        parser.exit(2, f"{error}\n")
    if options.splits:
        for table in (choice_table, no_checks_table):
            print(f"\n{markdown(table(labs, options.dev_rows, options.splits))}")


if __name__ == "__main__":
    main()
