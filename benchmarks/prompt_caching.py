"""What prompt caching saves on a prompt with 48 examples, at list prices, on the tests' mock of Claude.

python benchmarks/prompt_caching.py [--rows 200]

The mock caches as Anthropic documents, and counts a word or a punctuation mark as a token. The rows are generated.
The bill starts from a cold cache and includes the writes. This is no evidence of quality.
"""

import argparse
import os
import random
import sys
import tempfile
from pathlib import Path
from unittest import mock

import dspy
from dspy import lm15

import redraft

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.provider import MockProvider, Rules
from support.writer import WORDS

EXAMPLES = 48
# Each model's shortest cacheable prefix, from Anthropic's guide to prompt caching.
MINIMUMS = {"claude-opus-4-7": 2048, "claude-sonnet-4-6": 1024, "claude-haiku-4-5": 4096}


def tickets(numbers: range) -> list[dict[str, str]]:
    """Each ticket and its label take 50 tokens in a prompt."""
    return [{"ticket": " ".join(random.Random(n).choices(WORDS, k=47)), "team": "billing"} for n in numbers]


def evaluate(model: str, rows: int, *, caching: bool) -> redraft.Report:
    server = MockProvider(Rules(f"anthropic/{model}", cache_minimum=MINIMUMS[model]), lambda messages: "billing")
    options = {} if caching else {"prompt_cache": lm15.CacheConfig(mode="off")}
    # With its address in the environment, the model keeps its list price.
    with mock.patch.dict(os.environ, ANTHROPIC_API_BASE=server.url, ANTHROPIC_API_KEY="made-up"):
        task = redraft.Task("tickets", "Name the team.", ["ticket"], label="team", metric={"use": "exact_match"})
        program = redraft.SelfRefine(task, dspy.LM(server.rules.model, cache=False, **options), rounds=0)
        examples = tickets(range(rows, rows + EXAMPLES))
        program.drafter.predict.demos = [program.drafter.demo(row, output=row["team"]) for row in examples]
        try:
            return redraft.evaluate(program, data=tickets(range(rows)))
        finally:
            server.stop()


def main(rows: int) -> None:
    print("| Model | Minimum | Tokens a row | Caching off | Billed | Share | Warm cache |\n" + "|---" * 7 + "|")
    for model, minimum in MINIMUMS.items():
        plain, cached = (evaluate(model, rows, caching=caching) for caching in (False, True))
        before, after = (1000 * report.usage.paid.cost / rows for report in (plain, cached))
        dollars = f"${before:.2f} | ${after:.2f} | {after / before:.0%} | {cached.dollars_text}"
        print(f"| `{model}` | {minimum:,} | {cached.tokens_per_row:,.0f} | {dollars} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200)
    with tempfile.TemporaryDirectory() as home:
        os.environ["REDRAFT_HOME"] = home
        main(parser.parse_args().rows)
