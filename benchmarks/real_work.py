"""Compare redraft with DSPy's own optimizers on Spider, SNIPS and Disfl-QA, and print the table of targets.

    python benchmarks/real_work.py --datasets DIR [--sets snips ...] [--arms few-shot ...]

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
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any
from unittest.mock import patch

import real_work_tables
import xllamacpp
from dspy_peers import ADAPTER_EXAMPLES, ADAPTER_ROWS, ADAPTERS, Peers
from public_tasks import REAL_WORK

import redraft
from redraft import Budget, CritiqueOptimizer, Report, Task
from redraft.cli.terminal import complain, progress
from redraft.core.errors import InputError, ModelError, RedraftError
from redraft.core.files import write_text
from redraft.evaluation.runner import run_rows
from redraft.jobs.evaluate import job
from redraft.models.local import engine_for
from redraft.models.metered import MeteredLM
from redraft.optimizers.candidates import Candidate, Prompt
from redraft.optimizers.report import tuned_examples

MODEL = "local:HuggingFaceTB/SmolLM3-3B"
SEARCH_CALLS = 500
RESULTS = Path(__file__).parent / "results" / "real-work"
# On Disfl-QA these run only when --arms names them.
OPTIONAL = {"disfl_qa": ("mipro", "gepa")}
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
        text = {"program": result.pop("program", None), "reports": [report.to_json() for report in reports]}
        rows = {
            report.name: {row.key: [row.score or 0.0, row.usage.calls, row.usage.tokens] for row in report.scored}
            for report in reports
        }
        self.folder.mkdir(parents=True, exist_ok=True)
        write_text(path.with_suffix(".outputs.json"), json.dumps(text, default=str))
        write_text(path, json.dumps({"format": 1, **result, "test": rows}) + "\n")


def adapters(bench: Bench) -> Result:
    """Which prompt format serves the peers best, on some dev rows. No peer is charged for these calls.

    Each is tried with a few examples and with all that fit, as a terse format has room for more.
    """
    rows, reports = bench.task.splits.dev[:ADAPTER_ROWS], []
    with job([bench.model], None, bench.threads):
        for name in ADAPTERS:
            peers = Peers(bench.task, bench.model, bench.threads, name)
            for count in (ADAPTER_EXAMPLES, next(peers.counts_that_fit(), 0)):
                reports.append((count, peers.report(name, peers.few_shot(count), rows)))
    best = max((report for _, report in reports), key=lambda report: (report.score, -report.tokens_per_row))
    return {"adapter": best.name, "tried": {f"{report.name}, {count}": report.score for count, report in reports}}


def few_shot(bench: Bench) -> Result:
    peers = _peers(bench)
    with job([bench.model], Budget(max_calls=bench.search_calls), bench.threads) as meter:
        tried = peers.try_few_shot(meter)
    count = max(sorted(tried), key=tried.__getitem__)
    found = {"examples": count, "tried": tried, "search_calls": meter.spent.calls}
    return found | _tested(bench, peers, "LabeledFewShot", peers.few_shot(count))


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
    """A local model is loaded again for the block, and again after it. The user's own settings come first."""
    if not model.name.startswith("local:"):
        yield
        return
    engine = engine_for(model.name.removeprefix("local:"))
    engine.close()
    with patch.dict(os.environ, MORE_CONTEXT | os.environ), closing(engine):
        yield


def ours(bench: Bench) -> Result:
    compiled = _compile(bench, search_calls=bench.search_calls)
    reports = compiled.held_out.reports
    _require_sound(*reports)
    return _on_dev(bench, compiled) | {"reports": reports}


def random_examples(bench: Bench) -> Result:
    """Our variant, with its critic's examples drawn at random from all the critiques that the search tried.

    The approvals stay. A variant whose critic has no such examples gives nothing to compare.
    """
    bench.result("ours")
    compiled = _compile(bench, search_calls=bench.search_calls)  # From the journal.
    program, critic = compiled.program, compiled.program.critic
    examples = tuned_examples(critic) if critic and program.rounds else []
    places = [place for place, example in enumerate(examples) if example.origin != "approval"]
    if not places:
        return {"examples": 0}
    inputs, allowance = (
        critic.demo(bench.task.splits.train[0]),
        CritiqueOptimizer(bench.task.metric).allowance("critique"),
    )
    pool = allowance.fitted(compiled.search.pool, [*inputs, "draft"], program.spec.brief, "critique", [])
    for place, drawn in zip(places, random.Random(0).sample(pool, len(pool)), strict=False):
        examples[place] = drawn
    name = real_work_tables.RANDOM_EXAMPLES
    program = Candidate(name, prompts={"critique": Prompt(examples, nearest=critic.nearest)}).build(program)
    with job([bench.model], None, bench.threads):
        report = run_rows(program, bench.task.splits.test, bench.task.metric, threads=bench.threads, name=name)
    _require_sound(report)
    helped = sum(example.gain > 0 for example in pool)
    return {"examples": len(places), "pool": len(pool), "helped": helped, "reports": [report]}


def ours_on_a_third(bench: Bench) -> Result:
    """Only its dev score counts."""
    return _on_dev(bench, _compile(bench, search_calls=bench.search_calls // 3, baselines=False, limit=1))


ARMS: dict[str, Callable[[Bench], Result]] = {
    "adapters": adapters,
    "few-shot": few_shot,
    "ours": ours,
    "mipro": partial(optimized, name="MIPROv2", optimize=Peers.mipro),
    "gepa": partial(optimized, name="GEPA", optimize=Peers.gepa),
    "random-examples": random_examples,
    "ours-on-a-third": ours_on_a_third,
}


def _peers(bench: Bench) -> Peers:
    return Peers(bench.task, bench.model, bench.threads, bench.result("adapters")["adapter"])


def _tested(bench: Bench, peers: Peers, name: str, program: Any) -> Result:
    forms = {name: program} | {f"{name}, {how}": form for how, form in peers.with_checks(program).items()}
    with job([bench.model], None, bench.threads):
        return {
            "dev": {name: peers.report(name, form, bench.task.splits.dev).score for name, form in forms.items()},
            "reports": [peers.report(name, form, bench.task.splits.test) for name, form in forms.items()],
            "program": program.dump_state(),
        }


def _compile(bench: Bench, **options: Any) -> Any:
    with progress("calls") as show:
        return redraft.compile(bench.task, bench.model, threads=bench.threads, track=False, on_progress=show, **options)


def _on_dev(bench: Bench, compiled: Any) -> Result:
    with job([bench.model], None, bench.threads):
        dev = run_rows(compiled.program, bench.task.splits.dev, bench.task.metric, threads=bench.threads)
    _require_sound(dev)
    return {
        "search_calls": compiled.search.spent.calls,
        "dev": {real_work_tables.OURS: dev.score},
        "program": compiled.variant.to_text(None),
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--datasets", type=Path, help="the folder of public data; without it, only print the table")
    parser.add_argument("--sets", nargs="+", choices=REAL_WORK, default=list(REAL_WORK))
    parser.add_argument("--arms", nargs="+", choices=ARMS, help="default: all")
    parser.add_argument("--out", type=Path, default=RESULTS, help="use another for another model or budget")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--api-base")
    parser.add_argument("--search-calls", type=int, default=SEARCH_CALLS)
    parser.add_argument("--threads", type=int, default=8, help="calls in flight")
    options = parser.parse_args()
    try:
        for name in options.sets if options.datasets else ():
            task, model = REAL_WORK[name](options.datasets), redraft.connect(options.model, api_base=options.api_base)
            bench = Bench(task, model, options.out / name, options.search_calls, options.threads)
            for arm in options.arms or [arm for arm in ARMS if arm not in OPTIONAL.get(name, ())]:
                bench.result(arm)
    except RedraftError as error:
        sys.exit(str(error))
    print(real_work_tables.tables(options.out))


if __name__ == "__main__":
    main()
