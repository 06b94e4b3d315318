"""Measure the critic that compares, on the lab's train rows.

    python benchmarks/lab_critic.py [--datasets DIR [--sets snips ...] [--folds "train 1" ...]] [--splits 200]

With --datasets, it replays the search's default policy on the rows of `lab_record.py`, whose replies come from the
journal, and asks each prompt about every close pair whose answers score differently. The numbers go to
results/lab/pairs. Without it, it prints the table from those, and calls no model.
"""

import argparse
import json
import random
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from lab.folds import folds
from lab.recorder import record_fold
from lab.recordings import FOLDER
from lab_replay import Lab, gain_with_interval, markdown
from public_tasks import SIX_SETS

from redraft import SelfRefine, Task
from redraft.core.files import home, write_text
from redraft.core.finding import COMPARISON
from redraft.core.text import as_text
from redraft.core.threads import in_order
from redraft.models.meter import metering
from redraft.models.metered import MeteredLM
from redraft.optimizers.candidates import Candidate
from redraft.optimizers.choose import mean
from redraft.optimizers.optimizer import ALLOWANCES
from redraft.optimizers.pairs import Pair, choose_critic, fit_verdicts, gains
from redraft.optimizers.proposers.comparers import PLAIN, Mistake, comparer_prompts

PROMPTS = (PLAIN, "right answers", "solved pairs")
DEV_ROWS = 40
THREADS = 96


def record(task: Task, model: MeteredLM, names: Sequence[str]) -> dict[str, Any]:
    """Return a set's close pairs and the verdicts on them. A fold's prompts are made from the other folds' rows."""
    chosen = [fold for fold in folds(task) if fold.name in names]
    rows = [row for fold in chosen for row in fold.rows]
    lab = Lab([one for fold in chosen for one in record_fold(task, model, fold, THREADS)])
    policy, loop = lab.options[0], SelfRefine(task, model, weights={COMPARISON: 1})
    pairs = lab.replayer.close_pairs(policy, lab.every_row)

    def labelled(row: dict) -> tuple[dict, str]:
        return loop.spec.inputs_of(row), as_text(row[task.definition.label])

    drafts = [(row, one.plain["draft"][0]) for row, one in zip(rows, lab.rows, strict=True)]
    wrong = [(row, draft.attempts[0].text) for row, draft in drafts if draft.attempts and draft.scores[0] < 1]
    jobs = []
    for fold in chosen:
        mistakes = [Mistake(*labelled(row), text) for row, text in wrong if row in fold.labelled]
        prompts = comparer_prompts(loop.comparer, list(map(labelled, fold.labelled)), mistakes, ALLOWANCES["critique"])
        for name, prompt in prompts.items():
            comparer = Candidate(name, prompts={"compare": prompt}).build(loop).comparer
            kind = next(kind for kind in PROMPTS if name.endswith(kind))
            jobs += [(kind, comparer, n) for n, pair in pairs.items() if pair.gain and rows[n] in fold.rows]

    def ask(job: tuple[str, Any, int]) -> list[float]:
        _, comparer, n = job
        with metering() as meter:
            chance = comparer(rows[n], *pairs[n].texts)
        return [0.5 if chance is None else round(chance, 5), meter.usage.tokens]

    verdicts: dict[str, dict[int, list[float]]] = {}
    for (kind, _, n), verdict in zip(jobs, in_order(ask, jobs, THREADS), strict=True):
        verdicts.setdefault(kind, {})[n] = verdict
    score, _, tokens = mean(lab.results[policy])
    numbers = {n: [round(value, 4) for value in (*pair.scores, pair.lead)] for n, pair in pairs.items()}
    return {"rows": len(rows), "score": score, "tokens": tokens, "pairs": numbers, "verdicts": verdicts}


class Recorded:
    """One set's stored pairs and verdicts."""

    def __init__(self, path: Path) -> None:
        self.stored = stored = json.loads(path.read_text("utf-8"))
        self.rows = range(stored["rows"])
        self.pairs = {int(n): Pair(("", ""), (a, b), lead) for n, (a, b, lead) in stored["pairs"].items()}
        self.critics = {kind: {int(n): one[0] for n, one in own.items()} for kind, own in stored["verdicts"].items()}

    def gains(self, kind: str) -> list[float]:
        gained = gains(self.pairs, self.critics[kind])
        return [gained.get(row, 0.0) for row in self.rows]

    def more_tokens(self, kind: str) -> float:
        usual = fmean(tokens for _, tokens in self.stored["verdicts"][kind].values())
        return usual * len(self.pairs) / len(self.rows) / self.stored["tokens"]

    def split(self, rng: random.Random) -> tuple[float, bool]:
        """Choose a critic on some rows, as a search does. Return its gain on the others, and whether there is one."""
        dev = rng.sample(self.rows, min(DEV_ROWS, len(self.rows) // 2))
        seen = {kind: {row: own[row] for row in dev if row in own} for kind, own in self.critics.items()}
        if (kind := choose_critic(self.pairs, seen)) is None:
            return 0.0, False
        weights = fit_verdicts(self.pairs, seen[kind])
        others = [(self.pairs[row], chance) for row, chance in self.critics[kind].items() if row not in dev]
        gained = sum(pair.gain for pair, chance in others if pair.lead_after(weights, chance) < 0)
        return gained / (len(self.rows) - len(dev)), True


def table(sets: dict[str, Recorded], splits: int) -> list[list[str]]:
    def line(name: str, cell: Any, pooled: str = "") -> list[str]:
        return [name, *map(cell, sets.values()), pooled]

    def gain_line(name: str, each: dict[Recorded, list[float]], note: Any = lambda one: "") -> list[str]:
        pooled = gain_with_interval([gain for own in each.values() for gain in own])
        return line(name, lambda one: f"{100 * fmean(each[one]):+.1f}{note(one)}" if one in each else "", pooled)

    lines = [
        ["Gain (more tokens)", *(f"{name}, {len(one.rows)} rows" for name, one in sets.items()), "Pooled"],
        line("the policy's score, with no critic", lambda one: f"{100 * one.stored['score']:.1f}"),
        line("close pairs (that score differently)", lambda one: f"{len(one.pairs)} ({len(one.critics[PLAIN])})"),
    ]
    for kind in PROMPTS:
        each = {one: one.gains(kind) for one in sets.values() if kind in one.critics}
        lines.append(gain_line(f"a critic with {kind}", each, lambda one, kind=kind: f" ({one.more_tokens(kind):.0%})"))
    best = {one: [max(0, one.pairs[n].gain) if n in one.pairs else 0 for n in one.rows] for one in sets.values()}
    lines.append(gain_line("the oracle of each pair", best))
    rng = random.Random(0)
    found = {one: [*map(fmean, zip(*(one.split(rng) for _ in range(splits)), strict=True))] for one in sets.values()}
    overall = f"{100 * fmean(gain for gain, _ in found.values()):+.1f}"
    name = "the search's choice (how often it keeps a critic)"
    return [*lines, line(name, lambda one: f"{100 * found[one][0]:+.1f} ({found[one][1]:.0%})", overall)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--datasets", type=Path, help="the folder of public data")
    parser.add_argument("--sets", nargs="+", choices=SIX_SETS, default=list(SIX_SETS))
    parser.add_argument("--folds", nargs="+", default=["train 1", "train 2", "train 3"])
    parser.add_argument("--out", type=Path, default=FOLDER / "pairs")
    parser.add_argument("--splits", type=int, default=200)
    options = parser.parse_args()
    if options.datasets:
        from lab.engine import batched_model  # It needs torch.

        model = batched_model(home() / "journal.db")
        options.out.mkdir(parents=True, exist_ok=True)
        for name in options.sets:
            found = record(SIX_SETS[name](options.datasets), model, options.folds)
            write_text(options.out / f"{name}.json", json.dumps(found, separators=(",", ":")) + "\n")
    print(markdown(table({path.stem: Recorded(path) for path in sorted(options.out.glob("*.json"))}, options.splits)))


if __name__ == "__main__":
    main()
