"""The flags that commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from redraft.core.errors import InputError
from redraft.core.usage import Budget

if TYPE_CHECKING:
    from redraft.jobs.access import Access

THREADS = 8

Target = Annotated[str, Argument(help="A built-in task's name, a task file, a variant file or an MLflow run id.")]
Model = Annotated[
    str | None,
    Option(help="local:<hub repo, folder or .gguf>, or a DSPy model string. Default: SmolLM2-1.7B, in process."),
]
ApiBase = Annotated[str | None, Option(help="A chat-completions server, such as http://localhost:8000/v1.")]
Method = Annotated[Literal["self-refine", "draft"], Option(help="`draft` is the loop with no rounds.")]
Rounds = Annotated[int | None, Option(min=0, max=100, help="The most rounds of critique and rewrite. Default: 3.")]
Feedback = Annotated[
    Literal["checks", "self"] | None, Option(help="Whether the checks steer the loop, or the model alone.")
]
Limit = Annotated[int | None, Option(min=1, help="Use only the first rows (in a compile: of the test split).")]
Threads = Annotated[int, Option(min=1, max=256, help="Calls at a time.")]
MaxCalls = Annotated[int | None, Option(min=0, help="A hard cap on model calls.")]
MaxTokens = Annotated[int | None, Option(min=0, help="A hard cap on tokens, in and out.")]
MaxCost = Annotated[float | None, Option(min=0, help="A hard cap in US dollars.")]
Price = Annotated[
    str | None, Option(metavar="IN,OUT", help="Dollars per million tokens, where DSPy doesn't know the model's.")
]
NoCache = Annotated[bool, Option("--no-cache", help="Neither read nor write the journal; such a run can't resume.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]
TrustCode = Annotated[bool, Option("--trust-code", help="Run a variant's Python checks that weren't compiled here.")]
RowsOut = Annotated[Path | None, Option(help="Write a result for each row to this .jsonl or .csv file.")]


def access(model: str | None, api_base: str | None, no_cache: bool, price: str | None) -> "Access":
    from redraft.jobs.access import Access

    return Access(model, api_base, not no_cache, _prices(price) if price else None)


def budget(max_calls: int | None, max_tokens: int | None, max_cost: float | None) -> Budget:
    return Budget.checked(max_calls=max_calls, max_tokens=max_tokens, max_cost=max_cost)


def depth(method: str, rounds: int | None) -> int | None:
    if method == "draft" and rounds:
        raise InputError("--method draft has no rounds. Drop one of the two flags.")
    return 0 if method == "draft" else rounds


def _prices(text: str) -> tuple[float, float]:
    try:
        per_input, per_output = map(float, text.split(","))
    except ValueError:
        per_input = per_output = -1.0
    if not (0 <= per_input < 1e6 and 0 <= per_output < 1e6):
        raise InputError(f"--price {text}: write two numbers, dollars per million tokens in and out, as 0.15,0.60")
    return per_input, per_output
