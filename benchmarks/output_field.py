"""Measure what asking for the output between tags does to a small model's drafts, when it has no examples.

    python benchmarks/output_field.py --datasets DIR [--model local:...] [--rows 30]

Each dev row is drafted twice, with and without the request for tags.
"""

import argparse
from pathlib import Path

from public_tasks import SIX_SETS

import redraft
from redraft.evaluation.runner import run_rows
from redraft.evaluation.verdicts import points, score
from redraft.jobs.evaluate import job


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--datasets", type=Path, required=True, help="the folder of public data")
    parser.add_argument("--sets", nargs="+", choices=SIX_SETS, default=["banking77", "disfl_qa"])
    parser.add_argument("--model", help="default: redraft's default model")
    parser.add_argument("--rows", type=int, default=30)
    options = parser.parse_args()
    model = redraft.connect(options.model)
    print("| Set | No tags | Tags | Difference |\n|---|--:|--:|--:|")
    for name in options.sets:
        task, reports = SIX_SETS[name](options.datasets), []
        for is_tagged in (False, True):
            program = redraft.SelfRefine(task, model, rounds=0)
            predict = program.drafter.predict
            predict.signature = predict.signature.with_updated_fields("output", tagged=is_tagged)
            with job([model], None, 8):
                reports.append(run_rows(program, task.splits.dev[: options.rows], task.metric, threads=8))
        plain, tagged = reports
        print(f"| {name} | {score(plain)} | {score(tagged)} | {points(tagged.against(plain))} |", flush=True)


if __name__ == "__main__":
    main()
