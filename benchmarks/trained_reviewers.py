"""Score the reviewers that are trained on the labels, alone, on each set's dev rows. No model is called.

    OMP_NUM_THREADS=1 python benchmarks/trained_reviewers.py --data FOLDER

The answer is the reviewers' own, or else what their fixes make of an empty object. "AUC" is how well the value that a
reviewer gives to its own answer tells right answers from wrong ones. "Objects" counts the right labels that drew a
message. Memory is the peak of the whole process so far.
"""

import argparse
import json
import resource
import time
from pathlib import Path

from pydantic import TypeAdapter
from sklearn.metrics import roc_auc_score

import redraft.data
from redraft.evaluation.stats import mean_interval
from redraft.metrics.speech import same_words
from redraft.optimizers.labels import train_reviewers
from redraft.programs.reviewers.trained import TrainedReviewer
from redraft.programs.reviewers.trained.fields import items, written

# Each set's folder, train file, input and label. The first two are built in.
SETS = [
    ("slots", "train", "text", "slots"),
    ("speech", "train", "spoken", "meant"),
    ("snips", "train", "text", "slots"),
    ("disfl_qa", "train", "spoken", "meant"),
    ("nlupp_hotels", "train", "text", "parse"),
    ("banking77", "train", "text", "intent"),
    ("banking77", "train_1000", "text", "intent"),
]


def pairs(data, path=()):
    if isinstance(data, dict):
        return {pair for key, value in data.items() for pair in pairs(value, (*path, key))}
    return {(path, written(item).casefold()) for item in items(data)}


def score(label, output):
    """The F1 of field and value pairs for a JSON label, and otherwise whether the words are the same."""
    if not label.startswith("{"):
        return same_words({"label": label}, output, label="label").value
    wanted, given = pairs(json.loads(label)), pairs(json.loads(output))
    return 2 * len(wanted & given) / (len(wanted) + len(given)) if wanted or given else 1


def answer(reviewers, inputs):
    output = "{}"
    for reviewer in reviewers:
        if reviewer.kind != "invariants":
            finding = reviewer.review(inputs, output)
            output = reviewer.answer(inputs) or (finding and finding.fix) or output
    return output


def measure(folder, train, column, label):
    train, dev = (
        [({column: row[column]}, written(row[label])) for row in map(json.loads, file.read_text("utf-8").splitlines())]
        for file in (folder / f"{train}.jsonl", folder / "dev.jsonl")
    )
    start = time.process_time()
    reviewers = train_reviewers(train)
    seconds, megabytes = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    outputs = [answer(reviewers, inputs) for inputs, _ in dev]
    scores = [score(label, output) for (_, label), output in zip(dev, outputs, strict=True)]
    low, high = mean_interval(scores)
    figure = f"{100 * sum(scores) / len(dev):.1f} [{100 * low:.1f}, {100 * high:.1f}]"
    print(f"{folder.name}, {len(train)} labels: {figure}; {seconds:.1f} s, {megabytes:.0f} MB")
    for reviewer in reviewers:
        start = time.process_time()
        objections = sum(bool(finding and finding.objects) for finding in (reviewer.review(*row) for row in dev))
        milliseconds = 1000 * (time.process_time() - start) / len(dev)
        findings = [reviewer.review(inputs, output) for (inputs, _), output in zip(dev, outputs, strict=True)]
        auc = roc_auc_score([one == 1 for one in scores], [finding.value if finding else 0 for finding in findings])
        size = len(TypeAdapter(TrainedReviewer).dump_json(reviewer)) / 1000
        print(
            f"  {reviewer.name}: AUC {auc:.2f}, objects {objections}/{len(dev)}, {milliseconds:.1f} ms, {size:.0f} KB"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, help="the folder of public sets; without it, the built-in tasks alone")
    data = parser.parse_args().data
    for number, (name, *rest) in enumerate(SETS if data else SETS[:2]):
        measure((Path(redraft.data.__file__).parent if number < 2 else data) / name, *rest)


if __name__ == "__main__":
    main()
