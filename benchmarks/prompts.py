"""Today's prompts against those of format 1, in an untuned loop of one round on the model's own feedback.

python benchmarks/prompts.py --datasets DIR
"""

import argparse
from pathlib import Path

from public_tasks import REAL_WORK

import redraft
from redraft.core.files import write_text
from redraft.evaluation.runner import run_rows
from redraft.evaluation.verdicts import points, score
from redraft.jobs.evaluate import job


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", choices=REAL_WORK, default=["disfl_qa", "snips"])
    parser.add_argument("--model", default="local:HuggingFaceTB/SmolLM3-3B")
    parser.add_argument("--rows", type=int, default=40, help="of the dev split")
    parser.add_argument("--out", type=Path, default=Path("runs/prompts"), help="where the outputs go, to be read")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    print("| Set | Rows | Draft | Format 1 | Today's | Today's over format 1 | Calls a row |\n|---|--:|" + "---|" * 5)
    for name in options.sets:
        task, model = REAL_WORK[name](options.datasets), redraft.connect(options.model)
        new = redraft.SelfRefine(task, model, feedback="self", rounds=1)
        old = new.deepcopy()
        old.configure(old.settings, prompt_format=1)
        reports, rows = {}, task.splits.dev[: options.rows]
        with job([model], None, 8):
            for arm, program in {"draft": new.with_settings(rounds=0), "new": new, "old": old}.items():
                reports[arm] = run_rows(program, rows, task.metric, threads=8, name=arm)
                write_text(options.out / f"{name}.{arm}.json", reports[arm].model_dump_json())
        cells = [score(reports[arm]) for arm in ("draft", "old", "new")] + [
            points(reports["new"].against(reports["old"]))
        ]
        calls = f"{reports['old'].calls_per_row:.1f}, {reports['new'].calls_per_row:.1f}"
        print(f"| {name} | {len(rows)} | {' | '.join(cells)} | {calls} |", flush=True)


if __name__ == "__main__":
    main()
