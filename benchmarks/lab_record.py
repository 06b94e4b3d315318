"""Record SmolLM3-3B's attempts on the train and dev rows of six public sets, for `lab_replay.py`.

    python benchmarks/lab_record.py --datasets DIR [--sets snips ...] [--folds dev ...]

The dev rows of every set come first. Each finished fold is written to results/lab/SET.jsonl, as numbers only. Stop
it whenever you like: the replies are in the journal, so the same command resumes. No test row is read by a model.
"""

import argparse
from pathlib import Path

from lab.folds import folds
from lab.recorder import record_fold
from lab.recordings import FOLDER, from_line, to_line
from public_tasks import SIX_SETS

import redraft
from redraft.core.files import home, write_text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--datasets", type=Path, required=True, help="the folder of public data")
    parser.add_argument("--sets", nargs="+", choices=SIX_SETS, default=list(SIX_SETS))
    parser.add_argument("--folds", nargs="+", default=["dev", "train 1", "train 2", "train 3"])
    parser.add_argument("--out", type=Path, default=FOLDER)
    parser.add_argument("--model", help="another model than SmolLM3-3B on the lab's batched engine")
    parser.add_argument("--api-base")
    parser.add_argument("--threads", type=int, default=96, help="rows in flight")
    options = parser.parse_args()
    if options.model:
        model = redraft.connect(options.model, api_base=options.api_base)
    else:
        from lab.engine import batched_model  # It needs torch.

        model = batched_model(home() / "journal.db")
    options.out.mkdir(parents=True, exist_ok=True)
    for name in options.folds:
        for set_name in options.sets:
            task, path = SIX_SETS[set_name](options.datasets), options.out / f"{set_name}.jsonl"
            fold = next(fold for fold in folds(task) if fold.name == name)
            lines = [to_line(row) for row in record_fold(task, model, fold, options.threads)]
            stored = path.read_text("utf-8").splitlines() if path.exists() else []
            lines += [line for line in stored if from_line(line).fold != name]
            write_text(path, "".join(f"{line}\n" for line in sorted(lines, key=lambda line: from_line(line).fold)))
            print(f"{set_name}, {name}: {len(fold.rows)} rows", flush=True)


if __name__ == "__main__":
    main()
