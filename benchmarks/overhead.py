"""What the framework itself costs, on a scripted model. This is no evidence of quality.

python benchmarks/overhead.py [--no-compiles | --long-texts]
"""

import os
import random
import re
import resource
import sys
import tempfile
import time
from functools import cache
from pathlib import Path
from statistics import median

import dspy
from dspy import lm15

import redraft
from redraft.core.viewable import word_changes
from redraft.models.journal import Journal
from redraft.models.meter import metering
from redraft.models.metered import MeteredLM

LATENCY, THREADS = 0.2, 32


class Engine:
    """Its drafts end in 0. Its critic objects once it has examples, and its refiner then mends them."""

    def __init__(self, seconds: float = 0.0) -> None:
        self.seconds = seconds

    def reply(self, request: lm15.Request) -> str:
        prompt = request.messages[-1].parts[0].text
        if prompt.startswith("Draft:"):
            return "End in 1." if len(request.messages) > 1 and " 0\n" in prompt else "No changes needed"
        if "<answer>" in str(request.system):
            return "<answer>Answer 0</answer>"
        return "Answer 1" if "Feedback:" in prompt else "Answer 0"

    def complete(self, request: lm15.Request) -> lm15.Response:
        if self.seconds:
            time.sleep(self.seconds)
        message = lm15.Message.assistant([lm15.TextPart(self.reply(request))])
        usage = lm15.Usage(input_tokens=20, output_tokens=2)
        return lm15.Response(id=None, model=request.model, message=message, finish_reason="stop", usage=usage)


@cache
def essay(topic: str, words: int, mistakes: bool) -> str:
    """Return a text whose words follow Zipf's law. With `mistakes`, one word in a hundred is wrong."""
    ranks = random.Random(topic).choices(range(2000), [1 / rank for rank in range(1, 2001)], k=words)
    return " ".join(
        ("wrong" if mistakes and n % 100 == 50 else f"word{rank}") + "." * (n % 15 == 14)
        for n, rank in enumerate(ranks)
    )


class Essayist(Engine):
    """Drafts a long text with mistakes, always objects to it, and rewrites it without them."""

    def __init__(self, words: int) -> None:
        super().__init__()
        self.words = words

    def reply(self, request: lm15.Request) -> str:
        prompt = request.messages[-1].parts[0].text
        if prompt.startswith("Draft:"):
            return "Correct the wrong words."
        topic = re.search(r"Q\d+", prompt)
        return essay(topic[0] if topic else "", self.words, mistakes="Feedback:" not in prompt)


def model(engine: Engine | None = None) -> MeteredLM:
    """With a journal on disk, as a real model has."""
    journal = Journal(Path(tempfile.mkdtemp(dir=os.environ["REDRAFT_HOME"])) / "journal.db")
    lm = dspy.LM("scripted", engine=engine or Engine(), cache=False)
    return MeteredLM(lm, name="scripted", source=lambda: "scripted", journal=journal)


def task(rows: int) -> redraft.Task:
    def metric(row: dict[str, str], output: str) -> redraft.Score:
        return redraft.Score(output.endswith("1"), "End in 1.")

    return redraft.Task("t", "Answer.", ["question"], metric=metric, data=[{"question": f"Q{n}"} for n in range(rows)])


def milliseconds_per_call(calls: int = 2000) -> tuple[float, float]:
    bare, lm = dspy.Predict("question -> answer"), dspy.LM("scripted", engine=Engine(), cache=False)
    started = time.perf_counter()
    for n in range(calls):
        bare(question=f"Q{n}", lm=lm)
    middle = time.perf_counter()
    program = redraft.SelfRefine(task(3), model())
    with metering(redraft.Budget(max_calls=calls)):
        for n in range(calls // 2):
            program(question=f"Q{n}")  # A draft and an approval.
    return 1000 * (middle - started) / calls, 1000 * (time.perf_counter() - middle) / calls


def share_of_ideal_throughput(rows: int = 320) -> float:
    started = time.perf_counter()
    report = redraft.evaluate(task(3 * rows), model(Engine(LATENCY)), threads=THREADS, track=False)
    return report.usage.calls * LATENCY / THREADS / (time.perf_counter() - started)


def compile_seconds(rows: int) -> float:
    """The search's budget grows with the rows, so that all of them are used."""
    started = time.perf_counter()
    result = redraft.compile(task(rows), model(), search_calls=6 * rows, track=False)
    assert result.search.dev_rows >= rows // 3
    return time.perf_counter() - started


def long_label_seconds(words: int) -> float:
    rows = [{"topic": f"Q{n}", "essay": essay(f"Q{n}", words, mistakes=False)} for n in range(30)]
    essays = redraft.Task("essays", "Write.", ["topic"], label="essay", metric="token_f1", data=rows)
    started = time.process_time()
    redraft.compile(essays, model(Essayist(words)), search_calls=120, track=False)
    return time.process_time() - started


def page_diff_seconds(words: int) -> float:
    before, after = essay("Q", words, mistakes=True), essay("Q", words, mistakes=False)
    started = time.process_time()
    word_changes(before, after)
    return time.process_time() - started


def long_texts() -> None:
    for words in (600, 6000):
        compiles, diffs = ([measure(words) for _ in range(3)] for measure in (long_label_seconds, page_diff_seconds))
        print(f"Texts of {words:,} words, CPU s: a compile {spread(compiles, '.2f')}; a diff {spread(diffs, '.3f')}")


def spread(values: list[float], form: str) -> str:
    return f"{median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def main() -> None:
    redraft.compile(task(30), model(), track=False)  # Imports and caches warm up.
    print("Median (least to most) of three runs")
    if "--long-texts" in sys.argv:
        long_texts()
        return
    if "--no-compiles" not in sys.argv:
        small, large = [compile_seconds(200) for _ in range(3)], [compile_seconds(2000) for _ in range(3)]
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        print(f"Compile on 200 rows, s: {spread(small, '.2f')}; on 2,000 rows: {spread(large, '.2f')}")
        print(f"Peak memory of those compiles: {peak:.0f} MB")
    bare, ours = zip(*(milliseconds_per_call() for _ in range(3)), strict=True)
    print(f"Bare dspy.Predict, ms a call: {spread(list(bare), '.2f')}")
    print(f"The loop with its meter and journal, ms a call: {spread(list(ours), '.2f')}")
    print(f"Share of ideal throughput: {spread([share_of_ideal_throughput() for _ in range(3)], '.0%')}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ["REDRAFT_HOME"] = home
        main()
