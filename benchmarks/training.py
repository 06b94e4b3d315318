"""Whether refinement can be moved into weights, and whether the tuned critic's words do the work.

    python benchmarks/training.py {drafter,scorer,audit} --datasets DIR

Stop it whenever you like: the same command resumes.
"""

import argparse
from pathlib import Path
from typing import Any

from arms import our_compile
from public_tasks import hard8

import redraft
from redraft import Report
from redraft.cli.audit import show_audit
from redraft.cli.terminal import progress
from redraft.evaluation.heldout import points, score
from redraft.models.connect import DEFAULT_MODEL

STUDENT = "local:HuggingFaceTB/SmolLM2-360M-Instruct"
SCORER = "local:HuggingFaceTB/SmolLM2-135M-Instruct"
EXAMPLE_SEARCH_CALLS = 300
SCORER_ROWS = 160
AUDIT_ROWS = 24


def drafter(datasets: Path, out: Path, on_progress: Any) -> None:
    """The teacher refines on the check's messages. The student then has one call, and no check."""
    task, reports = hard8(datasets), {}
    teaching = {"teacher": DEFAULT_MODEL, "feedback": "checks", "ask_critic": False, "rounds": 2, "min_score": 0.875}
    kinds = {"STaR": ("star", {"iterations": 1}), "warm-up, then DPO": ("dpo", {"warm_up": True}), "DPO": ("dpo", {})}
    for number, (name, (kind, options)) in enumerate(kinds.items(), 1):
        trained = redraft.train(
            kind, task, STUDENT, out=out / f"{number}-{kind}", drafts=1, on_progress=on_progress, **teaching, **options
        )
        print(f"{name} kept {trained.collected.stage}; on dev:", [f"{s.dev.score:.1%}" for s in trained.stages])
        reports |= {"base": trained.held_out.base, name: trained.held_out.trained}
    tuning = {"method": "draft", "search_calls": EXAMPLE_SEARCH_CALLS, "baselines": False}
    reports["base with tuned examples"] = redraft.compile(
        task, STUDENT, on_progress=on_progress, **tuning
    ).held_out.tuned
    show(reports, out / "drafter.jsonl")


def scorer(datasets: Path, out: Path, on_progress: Any) -> None:
    """MR-GSM8K, where people marked each solution's first wrong step."""
    labelled = {"steps": datasets / "mr_gsm8k.json", "columns": {"question": "problem"}, "train_rows": SCORER_ROWS}
    trained = redraft.train("prm", "math", SCORER, out=out / "prm", limit=100, on_progress=on_progress, **labelled)
    show({report.name: report for report in trained.held_out.reports}, out / "scorer.jsonl")


def audit(datasets: Path, out: Path, on_progress: Any) -> None:
    """Of the variant of `run.py hard8`, whose calls the journal has if that has run."""
    task = hard8(datasets)
    variant = our_compile(task, redraft.connect(), on_progress).variant
    show_audit(redraft.audit(variant, task=task, limit=AUDIT_ROWS, rounds=1, on_progress=on_progress))


def show(reports: dict[str, Report], outputs: Path) -> None:
    outputs.write_text("".join(report.but(name=name).model_dump_json() + "\n" for name, report in reports.items()))
    print("| Model | Rows | Score | Over the base | Tokens a row |\n|---|--:|---|---|--:|")
    for name, report in reports.items():
        gain = "" if name == "base" else points(report.against(reports["base"]))
        print(f"| {name} | {report.n} | {score(report)} | {gain} | {report.tokens_per_row:.0f} |")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (drafter, scorer, audit)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--datasets", type=Path, required=True, help="the folder of public data files")
    parser.add_argument("--out", type=Path, default=Path("runs/training"), help="for the models and their outputs")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    with progress("done") as on_progress:
        parts[options.part](options.datasets, options.out, on_progress)
