"""The six-set benchmark's finished arms, as a headline table, a table of targets and a table of all scores."""

import json
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any

from public_tasks import SIX_SETS

from redraft.core.errors import InputError
from redraft.evaluation.heldout import TUNED_DRAFTER
from redraft.evaluation.stats import Difference, mean_interval, paired
from redraft.evaluation.verdicts import points
from redraft.optimizers.baselines import UNTUNED

# The results of version 0.1.0. Their peers also count against a run of the same model on another engine.
STORED, STORED_MODEL = Path(__file__).parent / "results" / "real-work", "SmolLM3-3B"
MORE_LABELS = "banking77_1000"
OURS, NO_CRITIC, UNTUNED_CRITIC = "tuned", "tuned, without the critic", "tuned, with the critic untuned"
PEER_ARMS = ("few-shot", "knn", "mipro", "gepa")
BINS = 10

# Each test row's score, calls, tokens and `p_correct`, by its key.
Rows = dict[str, list[float]]


class SetResults:
    def __init__(self, folder: Path) -> None:
        self.arms = _arms(folder)
        if folder.parent.resolve() != STORED.resolve() and any(STORED_MODEL in a["model"] for a in self.arms.values()):
            self.arms |= {
                f"{name} (stored, Q4_0)": arm for name, arm in _arms(STORED / folder.name).items() if name in PEER_ARMS
            }
        self.peer_arms = [arm for arm in self.arms if arm.startswith(PEER_ARMS)]
        self.peers: dict[str, Rows] = {
            name + "".join(arm.partition(" ")[1:]): rows
            for arm in self.peer_arms
            for name, rows in self._test(arm).items()
        }
        self.ladder: dict[str, Rows] = self._test("ours") | self._test("no-critic") | self._test("untuned-critic")
        # The best peer is picked with hindsight on test, and is the cheaper one in a tie. Both favour the peers.
        self.best = max(self.peers, key=lambda n: (_mean(self.peers[n], 0), -_mean(self.peers[n], 2)), default="")
        self.ours, self.peer = self.ladder.get(OURS), self.peers.get(self.best)

    def rung(self, name: str) -> Rows | None:
        return self.ladder.get(name) or next((rows for n, rows in self.ladder.items() if n.startswith(name)), None)

    def _test(self, arm: str) -> dict[str, Rows]:
        return self.arms.get(arm, {}).get("test", {})


def _arms(folder: Path) -> dict[str, Any]:
    files = [file for file in sorted(folder.glob("*.json")) if not file.name.endswith(".outputs.json")]
    return {file.stem: json.loads(file.read_text("utf-8")) for file in files}


def tables(folder: Path) -> str:
    every = {name: SetResults(folder / name) for name in (*SIX_SETS, MORE_LABELS)}
    six = {name: every[name] for name in SIX_SETS}
    setups = {f"{arm['model']} at {arm['commit']}" for one in every.values() for arm in one.arms.values()}
    if not setups:
        return "No arm has finished."
    notes = [f"- Peers run on {name}: {', '.join(one.peer_arms) or 'none'}." for name, one in every.items() if one.arms]
    notes.append(f"- Run on {'; '.join(sorted(setups))}.")
    return "\n\n".join(map("\n".join, [_headline(six), _targets(six, every[MORE_LABELS]), _scores(every), notes]))


def _headline(sets: dict[str, SetResults]) -> list[str]:
    def line(name: str, peer: str, pairs: list[Any]) -> str:
        ours, theirs = (
            [100 * fmean(_mean(rows, 0) for rows in side), fmean(_mean(rows, 2) for rows in side)]
            for side in zip(*pairs, strict=True)
        )
        tokens = f"{theirs[1]:,.0f} / {ours[1]:,.0f}"
        return _line(name, peer, f"{theirs[0]:.1f}", f"{ours[0]:.1f}", points(_difference(pairs)), tokens)

    pairs = {name: (one.ours, one.peer) for name, one in sets.items() if one.ours and one.peer}
    return [
        "| Set | Best DSPy program | Its score | redraft | Gain [95% interval] | Tokens a row, DSPy / redraft |",
        "|---|---|--:|--:|---|--:|",
        *(line(name, sets[name].best, [pair]) for name, pair in pairs.items()),
        *([line(f"{len(pairs)} of {len(sets)} sets, pooled", "", [*pairs.values()])] if pairs else []),
    ]


def _scores(sets: dict[str, SetResults]) -> list[str]:
    lines = [
        "| Set | Program | Rows | Score | Our variant over this | Calls a row | Tokens a row |",
        "|---|---|--:|---|---|--:|--:|",
    ]
    for name, one in sets.items():
        for program, rows in (one.peers | one.ladder).items():
            scores, ours = _column(rows, 0), one.ours
            low, high = mean_interval(scores)
            score = f"{100 * fmean(scores):.1f} [{100 * low:.1f}, {100 * high:.1f}]"
            lead = points(_difference([(ours, rows)])) if ours and program != OURS else ""
            costs = f"{_mean(rows, 1):.1f}", f"{_mean(rows, 2):.0f}"
            lines.append(_line(name, program, str(len(rows)), score, lead, *costs))
    return lines


def _targets(sets: dict[str, SetResults], more_labels: SetResults) -> list[str]:
    def line(measure: str, target: str, cells: dict[str, str], pooled: str, is_met: Any) -> str:
        partly = "" if len(cells) == len(sets) else f", on {len(cells)} of {len(sets)} sets"
        verdict = ("met" if is_met else "missed") + partly if cells else "not measured"
        return _line(measure, target, *(cells.get(name, "") for name in sets), pooled, verdict if target else "")

    def over(measure: str, rival: Callable[[SetResults], Rows | None], target: str = "", met: Any = None) -> str:
        """`met` is given the measured sets' differences, and their pooled difference."""
        pairs = {name: (one.ours, rival(one)) for name, one in sets.items() if one.ours and rival(one)}
        each, pooled = {name: _difference([pair]) for name, pair in pairs.items()}, _difference([*pairs.values()])
        cells = {name: points(gain) for name, gain in each.items()}
        return line(measure, target, cells, points(pooled) if each else "", met and met([*each.values()], pooled))

    def beats_peers(each: list[Difference], pooled: Difference) -> bool:
        is_broad = sum(_gains(one, 3) for one in each) >= 4 and not any(one.clear and one.mean < 0 for one in each)
        return _gains(pooled, 6) and pooled.interval[0] > 0 and is_broad

    def tuning_pays(each: list[Difference], pooled: Difference) -> bool:
        """A critic's calls are those that it adds to the variant without one."""
        ladders = [one.ladder for one in sets.values() if {OURS, NO_CRITIC, UNTUNED_CRITIC} <= one.ladder.keys()]
        tuned, untuned = (
            sum(_mean(own[name], 1) - _mean(own[NO_CRITIC], 1) for own in ladders) for name in (OURS, UNTUNED_CRITIC)
        )
        return _gains(pooled, 2) or (_gains(pooled, 0) and 0 < 2 * tuned <= untuned)

    tokens = {name: _mean(one.ours, 2) / _mean(one.peer, 2) for name, one in sets.items() if one.ours and one.peer}
    rated = {
        name: [row for row in (one.ours or {}).values() if row[3:] not in ([], [None])] for name, one in sets.items()
    }
    errors = {name: f"{calibration_error(rows):.3f}" for name, rows in rated.items() if rows}
    error = calibration_error([row for rows in rated.values() for row in rows])
    lead = more_labels.ours and more_labels.peer and _difference([(more_labels.ours, more_labels.peer)])
    return [
        _line("Measure", "Target", *sets, "Pooled", "Verdict"),
        "|---" * (len(sets) + 4) + "|",
        over(
            "The variant over the best peer",
            lambda one: one.peer,
            "+6 pooled, the interval above 0; +3 on four sets; clearly below on none",
            beats_peers,
        ),
        line(
            "Its tokens a row, as a share of that peer's",
            "at most 100% on each set",
            {name: f"{share:.0%}" for name, share in tokens.items()},
            "",
            max(tokens.values(), default=0) <= 1,
        ),
        over(
            "The variant over the same without the model critic",
            lambda one: one.rung(NO_CRITIC),
            "+3 pooled, the interval above 0",
            lambda each, pooled: _gains(pooled, 3) and pooled.interval[0] > 0,
        ),
        over(
            "The critic's tuned prompts over untuned ones",
            lambda one: one.rung(UNTUNED_CRITIC),
            "+2 pooled, or the same gain on half the critic's calls",
            tuning_pays,
        ),
        _line(
            "With 1,000 labels, over the best peer with them",
            "+5 (trained_reviewers.py measures the training)",
            *(points(lead) if lead and name == "banking77" else "" for name in sets),
            "",
            ("met" if _gains(lead, 5) else "missed") if lead else "not measured",
        ),
        line(
            "The calibration error of `p_correct`",
            "at most 0.08 pooled",
            errors,
            f"{error:.3f}" * bool(errors),
            error <= 0.08,
        ),
        # Where no examples helped the drafter, the plain draft is the tuned drafter's.
        over("The variant over its tuned drafter", lambda one: one.rung(TUNED_DRAFTER) or one.rung("draft")),
        over("The variant over the untuned loop", lambda one: one.rung(UNTUNED)),
        over("The variant over sampling", lambda one: one.rung("best of")),
    ]


def calibration_error(rows: list[list[float]]) -> float:
    """Return the mean gap between `p_correct` and the share of fully right results, over bins of equal width."""
    gaps = [0.0] * BINS
    for score, _, _, chance in rows:
        gaps[min(int(chance * BINS), BINS - 1)] += (chance - (score == 1)) / len(rows)
    return sum(map(abs, gaps))


def _gains(difference: Difference, least_points: float) -> bool:
    return round(100 * difference.mean, 6) >= least_points


def _difference(pairs: list[Any]) -> Difference:
    """The first of each pair less the second, on the rows that both have."""
    if any(ours.keys().isdisjoint(theirs) for ours, theirs in pairs):
        raise InputError("two arms of one set have no test row in common, so they were run on different data.")
    scores = [(ours[key][0], theirs[key][0]) for ours, theirs in pairs for key in ours if key in theirs]
    return paired([ours for ours, _ in scores], [theirs for _, theirs in scores])


def _column(rows: Rows, index: int) -> list[float]:
    return [row[index] for row in rows.values()]


def _mean(rows: Rows, index: int) -> float:
    return fmean(_column(rows, index))


def _line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"
