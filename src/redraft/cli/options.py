"""The flags that commands share."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from redraft.core.errors import InputError, unknown_name
from redraft.core.usage import Budget, checked_price

if TYPE_CHECKING:
    from redraft.variants.model_options import ModelOptions

THREADS = 8

Target = Annotated[
    str, Argument(help="A built-in task's name, a task file, a variant file, TASK/NAME, an id or name@alias.")
]
Model = Annotated[
    str | None,
    Option(help="local:<hub repo, folder or .gguf>, or a DSPy model string. Default: SmolLM2-1.7B, in process."),
]
ApiBase = Annotated[str | None, Option(help="A chat-completions server, such as http://localhost:8000/v1.")]
Method = Annotated[
    str | None,
    Option(
        help="self-refine (default), draft, best-of-n, self-consistency, adaptive, reflexion, critic, cove, debate, "
        "mctsr, magicore. A compile also takes auto."
    ),
]
Set = Annotated[list[str] | None, Option("--set", metavar="NAME=VALUE", help="A setting of the method.")]
Map = Annotated[
    list[str] | None, Option("--map", metavar="FIELD=COLUMN", help="The column of --data for a field; A+B joins two.")
]
Rounds = Annotated[int | None, Option(min=0, max=100, help="The most rounds. Default: 3 for self-refine.")]
Feedback = Annotated[
    Literal["checks", "self"] | None, Option(help="Whether the checks steer the loop, or the model alone.")
]
ReplyTokens = Annotated[
    int | None, Option(min=1, help="The longest reply, over the task's. A model that thinks gets room for that too.")
]
Limit = Annotated[int | None, Option(min=1, help="Use only the first rows (in a compile: of the test split).")]
Threads = Annotated[int, Option(min=1, max=256, help="Calls at a time.")]
MaxCalls = Annotated[int | None, Option(min=0, help="A hard cap on model calls.")]
MaxTokens = Annotated[int | None, Option(min=0, help="A hard cap on tokens, in and out.")]
MaxCost = Annotated[float | None, Option(min=0, help="A hard cap in US dollars.")]
Price = Annotated[
    list[str] | None,
    Option(metavar="[NAME=]IN,OUT", help="Dollars per million tokens, of --model or of the named model. Repeatable."),
]
NoCache = Annotated[bool, Option("--no-cache", help="Neither read nor write the journal; such a run can't resume.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]
TrustCode = Annotated[bool, Option("--trust-code", help="Let a variant that wasn't compiled here run code.")]
Ray = Annotated[str | None, Option(metavar="ADDRESS", help="Spread the calls over this Ray cluster, or `local`.")]
Workers = Annotated[int | None, Option(min=1, help="With --ray. Default: one on each node, or two for `local`.")]
RowsOut = Annotated[Path | None, Option(help="Write a result for each row to this .jsonl or .csv file.")]


def dataset(data: Path | None) -> Path | None:
    """The callback of `--data`, which takes `mlflow:NAME` for an evaluation dataset in the tracker."""
    if data is None or not str(data).startswith("mlflow:"):
        return data
    from redraft.tracking.datasets import rows_file

    return rows_file(str(data))


def model_options(model: str | None, api_base: str | None, no_cache: bool, price: list[str] | None) -> "ModelOptions":
    from redraft.variants.model_options import ModelOptions

    given = [text.rpartition("=") for text in price or ()]
    prices = {name.strip(): checked_price(pair.split(",")) for name, _, pair in given}
    if len(prices) < len(given) or {"", model} <= prices.keys():
        raise InputError("--price is given twice for one model. Write each other model's as --price NAME=IN,OUT.")
    return ModelOptions(model, api_base, not no_cache, prices.pop("", None), prices)


def spread(ray: str | None, workers: int | None) -> AbstractContextManager[object]:
    from redraft.models.cluster import cluster

    if workers and not ray:
        raise InputError("--workers goes with --ray. For more calls at a time here, use --threads.")
    return cluster(ray, workers) if ray else nullcontext()


def budget(max_calls: int | None, max_tokens: int | None, max_cost: float | None) -> Budget:
    return Budget.checked(max_calls=max_calls, max_tokens=max_tokens, max_cost=max_cost)


def settings(method: str | None, given: list[str] | None, rounds: int | None, feedback: str | None) -> dict[str, Any]:
    from redraft.programs.registry import setting_names

    if method == "draft" and rounds:
        raise InputError("--method draft has no rounds. Drop one of the two flags.")
    chosen: dict[str, Any] = pairs("--set", given)
    if strange := [name for name in chosen if name not in setting_names()]:
        raise InputError(f"--set: {unknown_name('setting', strange[0], setting_names())}")
    return chosen | {name: value for name, value in (("rounds", rounds), ("feedback", feedback)) if value is not None}


def columns(given: list[str] | None, data: Path | None) -> dict[str, str]:
    if given and not data:
        raise InputError("--map goes with --data. For the task's own rows, give it a [columns] table.")
    return pairs("--map", given)


def pairs(flag: str, given: list[str] | None) -> dict[str, str]:
    found: dict[str, str] = {}
    for pair in given or ():
        name, equals, value = pair.partition("=")
        if not equals or not value.strip():
            raise InputError(f"{flag} {pair}: write it as NAME=VALUE.")
        if name in found:
            raise InputError(f"{flag} {name} is given twice. For a list, write one value with commas.")
        found[name] = value
    return found
