"""Compare redraft with DSPy's own optimizers on six public sets, and print the headline table and the targets.

    python benchmarks/real_work.py --datasets DIR [--sets snips ...] [--arms few-shot ...]
    python benchmarks/real_work.py --changed snips

One set and one arm run at a time. A finished arm is skipped and an unfinished one resumes from the journal, so stop
it whenever you like. Each arm leaves SET/ARM.json, with scores and no text, and ARM.outputs.json, to read.
"""

import argparse
import json
import os
import random
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any
from unittest.mock import patch

import xllamacpp
from dspy_peers import ADAPTERS, Peers, label_type
from public_tasks import REAL_WORK, SIX_SETS
from real_work_tables import MORE_LABELS, NO_CRITIC, OURS, STORED, UNTUNED_CRITIC, tables
from scipy.special import logit

import redraft
from redraft import Budget, Report, SelfRefine, Task
from redraft.cli.terminal import complain
from redraft.core.errors import InputError, ModelError, RedraftError
from redraft.core.files import home, write_text
from redraft.core.finding import COMPARISON, SHOWN_FIRST
from redraft.core.text import as_text
from redraft.evaluation.runner import run_rows
from redraft.jobs.evaluate import job
from redraft.models.context import using
from redraft.models.local import LocalEngine
from redraft.models.metered import MeteredLM
from redraft.optimizers.loop import with_prompts
from redraft.optimizers.pairs import Pair, fit_verdicts

SEARCH_CALLS = 500
RESULTS = STORED.with_name("six-sets")
# The arms that run unless --arms names others. The first three sets have stored peers.
OUR_ARMS = ("ours", "no-critic", "untuned-critic")
DEFAULT_ARMS = dict.fromkeys(REAL_WORK, OUR_ARMS) | {
    "banking77": ("few-shot", "knn", *OUR_ARMS),
    "nlupp_hotels": ("few-shot", "gepa", *OUR_ARMS),
    "structured_regex": ("few-shot", *OUR_ARMS),
    MORE_LABELS: ("few-shot", "knn", "ours"),
}
# The dev rows that choose a peer's prompt format, and its number of nearest examples.
CHOICE_ROWS = 40
# With nearest examples each row has its own prompt prefix, and the batched engine caches only a few.
NEAREST_COUNTS, NEAREST_THREADS = (8, 16, 32), 4
OUTPUTS_TO_READ = 20
# A peer's examples nearly fill the default context. This leaves MIPROv2 and GEPA room for longer instructions.
MORE_CONTEXT = {"REDRAFT_LOCAL_CONTEXT": "6144", "REDRAFT_LOCAL_SLOTS": "8"}

Result = dict[str, Any]


@dataclass
class Bench:
    """One set on one model. `folder` holds its finished arms."""

    task: Task
    model: MeteredLM
    folder: Path
    search_calls: int
    threads: int
    output_type: Any = None

    @cached_property
    def compiled(self) -> Any:
        """Our compile. After the arm "ours" has finished, it is replayed from the journal.

        The peers stand in for its own baselines, which play no part in the search.
        """
        options = {"search_calls": self.search_calls, "threads": self.threads, "baselines": False, "track": False}
        return redraft.compile(self.task, self.model, **options)

    def report(self, name: str, program: SelfRefine, rows: Any) -> Report:
        with job([self.model], None, self.threads):
            return run_rows(program, rows, self.task.metric, threads=self.threads, name=name)

    def result(self, arm: str) -> Result:
        """The arm's stored scores. It is run first if there are none."""
        path = self.folder / f"{arm}.json"
        setup = {"model": self.model.name, "budget": self.search_calls}
        if not path.exists():
            complain(f"== {self.folder.name}: {arm}")
            software = _software()
            # DSPy's optimizers print, and standard output is for the table.
            with redirect_stdout(sys.stderr):
                result = ARMS[arm](self)
            self._store(path, setup | software | result)
        stored: Result = json.loads(path.read_text("utf-8"))
        if any(stored[key] != value for key, value in setup.items()):
            raise InputError(f"{path} is of {stored['model']} with {stored['budget']} calls. Name another --out.")
        return stored

    def _store(self, path: Path, result: Result) -> None:
        reports: list[Report] = result.pop("reports", [])
        _require_sound(*reports)
        text = {"program": result.pop("program", None), "reports": [one.model_dump(mode="json") for one in reports]}
        rows = {
            one.name: {
                row.key: [row.score or 0, row.usage.calls, row.usage.tokens, row.p_correct] for row in one.scored
            }
            for one in reports
        }
        self.folder.mkdir(parents=True, exist_ok=True)
        write_text(path.with_suffix(".outputs.json"), json.dumps(text, default=str))
        write_text(path, json.dumps({"format": 1, **result, "test": rows}) + "\n")


def adapters(bench: Bench) -> Result:
    """Choose the peers' prompt format on some dev rows, with all the examples that fit. No peer is charged for this.

    A label that has a type is tried with it in every format, and as plain text in the shortest.
    """
    formats = [("lean", False)] * bool(bench.output_type) + [(name, bool(bench.output_type)) for name in ADAPTERS]
    reports = {}
    with job([bench.model], None, bench.threads):
        for name, is_typed in formats:
            peers = Peers(bench.task, bench.model, bench.threads, name, bench.output_type if is_typed else str)
            program = peers.few_shot(next(peers.counts_that_fit(), 0))
            reports[name, is_typed] = peers.report(program, bench.task.splits.dev[:CHOICE_ROWS])
    name, is_typed = max(reports, key=lambda key: (reports[key].score, -reports[key].tokens_per_row))
    tried = {name + ", typed" * is_typed: report.score for (name, is_typed), report in reports.items()}
    return {"adapter": name, "typed": is_typed, "tried": tried}


def few_shot(bench: Bench) -> Result:
    peers = _peers(bench)
    with job([bench.model], Budget(max_calls=bench.search_calls), bench.threads) as meter:
        tried = peers.try_few_shot(meter)
    count = max(sorted(tried), key=tried.__getitem__)
    found = {"examples": count, "tried": tried, "search_calls": meter.spent.calls}
    return found | _tested(bench, peers, "LabeledFewShot", peers.few_shot(count))


def knn(bench: Bench) -> Result:
    peers, rows = _peers(bench), bench.task.splits.dev[:CHOICE_ROWS]
    peers.threads = min(bench.threads, NEAREST_THREADS)
    with job([bench.model], None, peers.threads):
        tried = {count: peers.report(peers.nearest(count), rows).score for count in NEAREST_COUNTS}
    count = max(tried, key=tried.__getitem__)
    return {"examples": count, "tried": tried} | _tested(bench, peers, "KNNFewShot", peers.nearest(count))


def optimized(bench: Bench, *, name: str, optimize: Callable[..., Any]) -> Result:
    """It starts from the best few-shot program, with a whole budget of its own."""
    peers = _peers(bench)
    start = peers.few_shot(bench.result("few-shot")["examples"])
    with more_context(bench.model):
        with job([bench.model], Budget(max_calls=bench.search_calls), bench.threads) as meter:
            program = optimize(peers, start, meter)
        peers.require_no_outage()
        return {"search_calls": meter.spent.calls} | _tested(bench, peers, name, program)


@contextmanager
def more_context(model: MeteredLM) -> Iterator[None]:
    """The embedded engine is loaded again for the block, and again after it. The user's own settings come first."""
    if not isinstance(engine := getattr(model.inner, "engine", None), LocalEngine):
        yield
        return
    engine.close()
    with patch.dict(os.environ, MORE_CONTEXT | os.environ), closing(engine):
        yield


def ours(bench: Bench) -> Result:
    variant, calls = bench.compiled.variant, bench.compiled.search.spent.calls
    reports = bench.compiled.held_out.reports
    return {"variant": variant.id, "search_calls": calls, "program": variant.to_text(None), "reports": reports}


def ablated(bench: Bench, *, name: str, change: Callable[[Bench, SelfRefine], SelfRefine]) -> Result:
    """Test our variant with one change. A variant that has nothing to change is replayed, and so gains 0."""
    if bench.result("ours")["variant"] != bench.compiled.variant.id:
        raise InputError(f"the compile no longer gives the variant of {bench.folder / 'ours.json'}. Use its commit.")
    program = change(bench, bench.compiled.program)
    return {"weights": program.settings.weights, "reports": [bench.report(name, program, bench.task.splits.test)]}


def without_critic(bench: Bench, program: SelfRefine) -> SelfRefine:
    weights = {name: value for name, value in program.settings.weights.items() if name not in (COMPARISON, SHOWN_FIRST)}
    return program.with_settings(ask_critic=False, review_passing=False, weights=weights)


def with_untuned_critic(bench: Bench, program: SelfRefine) -> SelfRefine:
    """Reset the prompts of both critics. If that changes the one that compares, refit its two weights on dev."""
    untuned = with_prompts(
        program, SelfRefine(bench.task, bench.model, weights={COMPARISON: 1}), ["critique", "compare"]
    )
    old, new = program.comparer, untuned.comparer
    if not old or (old.demos, old.predict.signature.instructions) == (new.demos, new.predict.signature.instructions):
        return untuned
    # With both weights at 0, the critic is asked and its verdict changes nothing.
    weights, pairs, verdicts = program.settings.weights | {COMPARISON: 0.0, SHOWN_FIRST: 0.0}, {}, {}
    with using(logprobs=True):  # The search asked for these, so its replies are replayed.
        dev = bench.report("dev", untuned.with_settings(weights=weights), bench.task.splits.dev)
    _require_sound(dev)
    for number, row in enumerate(dev.rows):
        attempts = row.trajectory.attempts if row.attempt_scores else ()
        if compared := {n for n, attempt in enumerate(attempts) if attempt.finding(COMPARISON)}:
            both = sorted(compared, key=lambda n: n != row.trajectory.pick)
            first, second = (attempts[n] for n in both)
            lead = float(logit(first.p_correct) - logit(second.p_correct))
            pairs[number] = Pair((first.text, second.text), tuple(row.attempt_scores[n] for n in both), lead)
            verdicts |= {number: first.finding(COMPARISON).value} if pairs[number].gain else {}
    return untuned.with_settings(weights=weights | fit_verdicts(pairs, verdicts))


ARMS: dict[str, Callable[[Bench], Result]] = {
    "adapters": adapters,
    "few-shot": few_shot,
    "knn": knn,
    "mipro": partial(optimized, name="MIPROv2", optimize=Peers.mipro),
    "gepa": partial(optimized, name="GEPA", optimize=Peers.gepa),
    "ours": ours,
    "no-critic": partial(ablated, name=NO_CRITIC, change=without_critic),
    "untuned-critic": partial(ablated, name=UNTUNED_CRITIC, change=with_untuned_critic),
}


def _peers(bench: Bench) -> Peers:
    best = bench.result("adapters")
    return Peers(bench.task, bench.model, bench.threads, best["adapter"], bench.output_type if best["typed"] else str)


def _tested(bench: Bench, peers: Peers, name: str, program: Any) -> Result:
    with job([bench.model], None, peers.threads):
        return {
            "reports": peers.reports(peers.forms(name, program), bench.task.splits.test),
            "program": program.dump_state(),
        }


def _require_sound(*reports: Report) -> None:
    if failed := [row for report in reports for row in report.rows if row.error_kind == "outage"]:
        raise ModelError(f"a call failed: {failed[0].error}. Run this again.")


def _software() -> dict[str, str]:
    describe = ["git", "describe", "--always", "--dirty"]
    commit = subprocess.run(describe, cwd=Path(__file__).parent, capture_output=True, text=True, check=False).stdout
    versions = {name: version(name) for name in ("dspy", "xllamacpp")}
    # A native build has the wheel's version, and rounds differently.
    return {"commit": commit.strip(), **versions, "build": xllamacpp.get_system_info()}


def load(name: str, datasets: Path) -> tuple[Task, Any]:
    """Return a set's task, and the type of its label."""
    source = "banking77" if name == MORE_LABELS else name
    task, classes = SIX_SETS[source](datasets), datasets / source / "labels.json"
    if name == MORE_LABELS:
        task = task.with_data(task.splits._asdict() | {"train": task.read(datasets / source / "train_1000.jsonl")})
    return task, label_type(task, json.loads(classes.read_text("utf-8")) if classes.exists() else ())


def changed_outputs(path: Path) -> str:
    """Return a random sample of the test rows on which our variant's result is not its draft."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Run the arm 'ours' on this set, after deleting any ours.json.")
    report = next(Report(**one) for one in json.loads(path.read_text("utf-8"))["reports"] if one["name"] == OURS)
    rows = [row for row in report.rows if row.trajectory and row.output != row.trajectory.attempts[0].text]
    blocks = [f"The loop changed {len(rows)} of {len(report.rows)} outputs."]
    for row in random.Random(0).sample(rows, min(OUTPUTS_TO_READ, len(rows))):
        shown = [*row.inputs.items(), ("draft", row.trajectory.attempts[0].text), ("result", row.output)]
        shown += [("label", row.label), ("by the metric", row.change or "the same")]
        blocks.append("\n".join(f"{name}: {as_text(value)}" for name, value in shown))
    return "\n\n".join(blocks)


def run(options: argparse.Namespace) -> None:
    if options.model:
        model, threads = redraft.connect(options.model, api_base=options.api_base), options.threads or 8
    else:
        from lab.engine import batched_model  # It needs torch.

        model, threads = batched_model(home() / "journal.db"), options.threads or 96
    for name in options.sets:
        task, output_type = load(name, options.datasets)
        bench = Bench(task, model, options.out / name, options.search_calls, threads, output_type)
        for arm in options.arms or DEFAULT_ARMS[name]:
            bench.result(arm)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--datasets", type=Path, help="the folder of public data; without it, only print the tables")
    parser.add_argument("--sets", nargs="+", choices=DEFAULT_ARMS, default=list(DEFAULT_ARMS))
    parser.add_argument("--arms", nargs="+", choices=ARMS, help="default: those that the targets need")
    parser.add_argument("--changed", choices=DEFAULT_ARMS, help="print 20 of a set's outputs that the loop changed")
    parser.add_argument("--out", type=Path, default=RESULTS, help="use another for another model or budget")
    parser.add_argument("--model", help="another model than SmolLM3-3B on the lab's batched engine")
    parser.add_argument("--api-base")
    parser.add_argument("--search-calls", type=int, default=SEARCH_CALLS)
    parser.add_argument("--threads", type=int, help="calls in flight; default: 96, or 8 with --model")
    options = parser.parse_args()
    try:
        if options.changed:
            print(changed_outputs(options.out / options.changed / "ours.outputs.json"))
            return
        if options.datasets:
            run(options)
        print(tables(options.out))
    except RedraftError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
