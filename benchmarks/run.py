"""Run a benchmark's arms on a real model, and print its table.

    python benchmarks/run.py hard8 --datasets DIR [--arms critique gepa ...]

`tasks` is the seven built-in tasks, and `methods` every method on four tasks.
A finished arm is skipped, and an unfinished one resumes from the journal, so stop it whenever you like.
Each arm leaves ARM.outputs.json, to read, and ARM.json, with no text of the data or the model, to publish.
"""

import argparse
import json
import sys
from contextlib import redirect_stdout
from pathlib import Path

import tables
from arms import ARMS, DOCUMENTS, GROUPS
from public_tasks import TASKS, xquad_passages

import redraft
from redraft.cli.terminal import complain, progress
from redraft.core.files import home, write_text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=[*ARMS, *GROUPS])
    parser.add_argument("--datasets", type=Path, required=True, help="the folder of public data files")
    parser.add_argument("--arms", nargs="*", help="default: all; with no names, only print the table")
    parser.add_argument("--out", type=Path, default=Path("runs"), help="use another for another model")
    parser.add_argument("--model")
    parser.add_argument("--api-base")
    options = parser.parse_args()
    benchmarks = GROUPS.get(options.benchmark, [options.benchmark])
    known = dict.fromkeys(arm for benchmark in benchmarks for arm in ARMS[benchmark])
    if unknown := set(options.arms or ()) - set(known):
        parser.error(f"unknown arm {unknown.pop()!r}; choose from {', '.join(known)}")
    for benchmark in benchmarks:
        if len(benchmarks) > 1:
            print(f"\n## {benchmark}\n")
        run(benchmark, options)


def run(benchmark: str, options: argparse.Namespace) -> None:
    arms, folder = ARMS[benchmark], options.out / benchmark
    folder.mkdir(parents=True, exist_ok=True)
    for name in arms if options.arms is None else options.arms:
        if name in arms and not (folder / f"{name}.json").exists():
            run_arm(benchmark, name, folder, options)
    files = [folder / f"{name}.json" for name in arms]
    results = {file.stem: json.loads(file.read_text("utf-8")) for file in files if file.exists()}
    print(tables.table(results))
    if benchmark.endswith("-methods") and results:
        tables.plot_costs(results, folder / "costs.svg")
    elif sum("dev_score" in result for result in results.values()) > 1:
        tables.plot(results, folder / "dev_score.svg")


def run_arm(benchmark: str, name: str, folder: Path, options: argparse.Namespace) -> None:
    complain(f"== {name}")
    task = TASKS[benchmark](options.datasets)
    if benchmark == "xquad-methods":
        passages = "\n\n".join(passage["context"] for passage in xquad_passages(options.datasets))
        write_text(home(DOCUMENTS) / "passages.txt", passages)
    model = redraft.connect(options.model, api_base=options.api_base)
    counters = [
        counter for counter in ("prefix_tokens", "prefix_tokens_cached") if hasattr(model.inner.engine, counter)
    ]
    before = {counter: getattr(model.inner.engine, counter) for counter in counters}
    # dspy.Refine prints its failures, and standard output is for the table.
    with progress("calls") as show, redirect_stdout(sys.stderr):
        result = ARMS[benchmark][name](task, model, show)
    result |= {counter: getattr(model.inner.engine, counter) - before[counter] for counter in counters}
    write_text(folder / f"{name}.outputs.json", json.dumps(result))
    write_text(folder / f"{name}.json", json.dumps({"model": model.name, **tables.scores_of(result)}) + "\n")


if __name__ == "__main__":
    main()
