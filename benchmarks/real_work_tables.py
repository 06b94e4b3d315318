"""The real-work benchmark's finished arms, as a table of scores and a table of targets."""

import json
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any

from public_tasks import REAL_WORK

from redraft.evaluation.heldout import TUNED_DRAFTER
from redraft.evaluation.stats import Difference, mean_interval, paired
from redraft.evaluation.verdicts import points
from redraft.optimizers.baselines import UNTUNED

# The names of the rungs in a compile's report.
OURS, DRAFT = "tuned", "draft"
DRAFTER, UNTUNED_CRITIC = TUNED_DRAFTER, UNTUNED
SAMPLING = "best of"
RANDOM_EXAMPLES = "examples at random"
PEER_ARMS = ("few-shot", "mipro", "gepa")

# Each test row's score, calls and tokens, by its key.
Rows = dict[str, list[float]]


class SetResults:
    def __init__(self, folder: Path) -> None:
        files = [file for file in sorted(folder.glob("*.json")) if not file.name.endswith(".outputs.json")]
        self.arms: dict[str, Any] = {file.stem: json.loads(file.read_text("utf-8")) for file in files}
        self.peers: dict[str, Rows] = {name: rows for arm in PEER_ARMS for name, rows in self._test(arm).items()}
        self.ladder: dict[str, Rows] = self._test("ours") | self._test("random-examples")

    def rung(self, name: str) -> Rows | None:
        return self.ladder.get(name) or next((rows for n, rows in self.ladder.items() if n.startswith(name)), None)

    def best_peer(self) -> Rows | None:
        """Picked with hindsight on test, which favours the peers."""
        return max(self.peers.values(), key=lambda rows: fmean(_column(rows, 0)), default=None)

    def _test(self, arm: str) -> dict[str, Rows]:
        return self.arms.get(arm, {}).get("test", {})


def tables(folder: Path) -> str:
    sets = {name: SetResults(folder / name) for name in REAL_WORK}
    setups = {f"{arm['model']} at {arm['commit']}" for one in sets.values() for arm in one.arms.values()}
    if not setups:
        return "No arm has finished."
    return "\n".join([*_scores(sets), "", *_targets(sets), "", *_floor(sets), f"- Run on {'; '.join(sorted(setups))}."])


def _scores(sets: dict[str, SetResults]) -> list[str]:
    lines = [
        "| Set | Program | Rows | Score | Our variant over this | Calls a row | Tokens a row |",
        "|---|---|--:|---|---|--:|--:|",
    ]
    for name, one in sets.items():
        for program, rows in (one.peers | one.ladder).items():
            scores, ours = _column(rows, 0), one.ladder.get(OURS)
            low, high = mean_interval(scores)
            score = f"{100 * fmean(scores):.1f} [{100 * low:.1f}, {100 * high:.1f}]"
            lead = points(_difference([(ours, rows)])) if ours and program != OURS else ""
            costs = f"{fmean(_column(rows, 1)):.1f}", f"{fmean(_column(rows, 2)):.0f}"
            lines.append(_line(name, program, str(len(rows)), score, lead, *costs))
    return lines


def _targets(sets: dict[str, SetResults]) -> list[str]:
    def over(measure: str, target: str, rival: Callable[[SetResults], Rows | None], met: Callable[..., Any]) -> str:
        """`met` is given the measured sets' gains in points, and their pooled difference."""
        pairs = {name: (one.ladder.get(OURS), rival(one)) for name, one in sets.items()}
        pairs = {name: pair for name, pair in pairs.items() if all(pair)}
        if not pairs:
            return _line(measure, target, *[""] * len(sets), "", "not measured")
        each, pooled = {name: _difference([pair]) for name, pair in pairs.items()}, _difference([*pairs.values()])
        verdict = "met" if met([round(100 * one.mean, 6) for one in each.values()], pooled) else "missed"
        partly = "" if len(each) == len(sets) else f", on {len(each)} of {len(sets)} sets"
        cells = [points(each[name]) if name in each else "" for name in sets]
        return _line(measure, target, *cells, points(pooled), verdict + partly)

    return [
        _line("Measure", "Target", *sets, "Pooled", "Verdict"),
        "|---" * (len(sets) + 4) + "|",
        over(
            "Our variant over the best peer",
            "+5 on each; pooled, the interval above 0",
            SetResults.best_peer,
            lambda gains, pooled: min(gains) >= 5 and pooled.interval[0] > 0,
        ),
        over(
            "The loop over our own tuned drafter",
            "+5 on two sets",
            # Where no examples helped the drafter, the plain draft is the tuned drafter's.
            lambda one: one.rung(DRAFTER) or one.rung(DRAFT),
            lambda gains, pooled: sum(gain >= 5 for gain in gains) >= 2,
        ),
        over(
            "Tuned feedback over the untuned critic's",
            "+3 pooled, the interval above 0",
            lambda one: one.rung(UNTUNED_CRITIC),
            lambda gains, pooled: pooled.mean >= 0.03 and pooled.interval[0] > 0,
        ),
        over(
            "Over sampling from the tuned drafter, at equal tokens",
            "+3 pooled",
            lambda one: one.rung(SAMPLING),
            lambda gains, pooled: pooled.mean >= 0.03,
        ),
        over(
            "Examples chosen by their effect, over random ones",
            "+3 on one set",
            lambda one: one.rung(RANDOM_EXAMPLES),
            lambda gains, pooled: max(gains) >= 3,
        ),
        _search_speed(sets),
    ]


def _search_speed(sets: dict[str, SetResults]) -> str:
    cells, reached = [], []
    for one in sets.values():
        arms = [one.arms[arm] for arm in PEER_ARMS if arm in one.arms]
        if not arms or not (ours := one.arms.get("ours-on-a-third")):
            cells.append("")
            continue
        peer = max(arms, key=lambda arm: (max(arm["dev"].values()), -arm["search_calls"]))
        (our_score, our_calls), (score, calls) = ((max(a["dev"].values()), a["search_calls"]) for a in (ours, peer))
        cells.append(f"{100 * our_score:.1f} in {our_calls} calls, against {100 * score:.1f} in {calls}")
        reached.append(our_score >= score and 3 * our_calls <= calls)
    partly = "" if len(reached) == len(sets) else f", on {len(reached)} of {len(sets)} sets"
    verdict = ("met" if all(reached) else "missed") + partly if reached else "not measured"
    return _line("Our dev score on a small budget", "the best peer's, on a third of its calls", *cells, "", verdict)


def _floor(sets: dict[str, SetResults]) -> list[str]:
    lines = []
    for name, one in sets.items():
        if ours := one.ladder.get(OURS):
            leads = {program: _difference([(ours, rows)]) for program, rows in (one.peers | one.ladder).items()}
            above = [program for program, lead in leads.items() if lead.clear and lead.mean < 0]
            lines.append(f"- Clearly above our variant on {name}: {'; '.join(above) or 'nothing'}.")
        if missing := [arm for arm in PEER_ARMS if arm not in one.arms]:
            lines.append(f"- Peers not run on {name}: {', '.join(missing)}.")
    return lines


def _difference(pairs: list[Any]) -> Difference:
    """The first of each pair less the second, on the rows that both have."""
    scores = [(ours[key][0], theirs[key][0]) for ours, theirs in pairs for key in ours if key in theirs]
    return paired([ours for ours, _ in scores], [theirs for _, theirs in scores])


def _column(rows: Rows, index: int) -> list[float]:
    return [row[index] for row in rows.values()]


def _line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"
