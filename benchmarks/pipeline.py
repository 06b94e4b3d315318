"""Compile a pipeline of two stages on Spider: one picks the tables, and a refiner writes the query from those.

    python benchmarks/pipeline.py --datasets DIR

It resumes from the journal.
"""

import argparse
import re
from pathlib import Path

import dspy
from public_tasks import spider
from tables import OURS, table

import redraft


class PickTables(dspy.Signature):
    """Name every table that a query for this question needs, with those that it must join through."""

    tables: str = dspy.InputField()
    question: str = dspy.InputField()
    needed: str = dspy.OutputField(desc="table names, with commas between")


class TextToSQL(dspy.Module):
    def __init__(self, task: redraft.Task) -> None:
        self.pick = dspy.Predict(PickTables, max_tokens=64)
        self.write = redraft.SelfRefine(task, rounds=2)

    def forward(self, db_id: str, schema: str, question: str) -> dspy.Prediction:
        needed = re.findall(r"\w+", self.pick(tables=schema, question=question).needed.lower())
        tables = [table for table in schema.splitlines() if table.partition("(")[0].lower() in needed]
        return self.write(db_id=db_id, schema="\n".join(tables) or schema, question=question)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--datasets", type=Path, required=True, help="the folder of public data")
    parser.add_argument("--model", default="local:HuggingFaceTB/SmolLM3-3B")
    parser.add_argument("--api-base")
    parser.add_argument("--search-calls", type=int, default=150)
    parser.add_argument("--limit", type=int, default=40, help="test rows")
    parser.add_argument("--out", type=Path, help="where to save the variant")
    options = parser.parse_args()
    task = spider(options.datasets)
    result = redraft.compile(
        TextToSQL(task),
        redraft.connect(options.model, api_base=options.api_base),
        data=task.splits._asdict(),
        metric=task.metric,
        search_calls=options.search_calls,
        limit=options.limit,
        out=options.out,
        track=False,
    )
    print(table({OURS: {"reports": [report.model_dump() for report in result.held_out.reports]}}))
    print(result.held_out.verdict)


if __name__ == "__main__":
    main()
