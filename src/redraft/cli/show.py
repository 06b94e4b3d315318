"""`show`, `diff` and `export`: the exact prompts, with no model call."""

import difflib
import json
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from redraft.cli import options
from redraft.cli.terminal import say
from redraft.core.errors import InputError
from redraft.core.files import require_writable, write_output


def show(target: options.Target, as_json: options.AsJson = False) -> None:
    """Show a target's settings and each step's exact messages."""
    if as_json:
        print(json.dumps(_prompts(target)))
        return
    for line in _lines(target):
        say(line, "bold" if line.startswith("== ") else "")


def diff(first: options.Target, second: options.Target) -> None:
    """Show how two targets' settings and messages differ."""
    changes = list(difflib.unified_diff(_lines(first), _lines(second), first, second, lineterm=""))
    for line in changes or ["Their settings and messages are the same."]:
        say(line, {"+": "green", "-": "red"}.get(line[0], ""))


def export(
    target: Annotated[str, Argument(help="A task or a variant; with --format, the rows that `train` collected.")],
    out: Annotated[Path | None, Option(help="Write to this file, and not to standard output.")] = None,
    format: Annotated[Literal["trl", "openai"] | None, Option(help="The fine-tuning format of the rows.")] = None,
) -> None:
    """Write each step's messages as JSON with {placeholders}, or training rows as JSON lines."""
    from redraft.jobs.targets import open_target
    from redraft.optimizers.training.rows import SUFFIX, Collected
    from redraft.variants.prompts import as_format_strings

    if not format and (target.endswith(SUFFIX) or any(Path(target).glob(f"*{SUFFIX}"))):
        raise InputError(f"{target} holds training rows. Add --format trl or --format openai.")
    if format:
        text = Collected.load(Path(target)).as_jsonl(format)
    else:
        opened = open_target(target)
        text = json.dumps(as_format_strings(opened.variant or opened.task), indent=2) + "\n"
    if out is None:
        print(text, end="")
        return
    if format:
        require_writable(out, target, *Path(target).glob(f"*{SUFFIX}"))
    else:
        opened.require_free(out)
    write_output(out, text)


def _prompts(target: str) -> dict[str, Any]:
    from redraft.jobs.targets import open_target
    from redraft.variants.prompts import describe

    opened = open_target(target)
    return describe(opened.variant or opened.task)


def _lines(target: str) -> list[str]:
    from redraft.variants.prompts import as_lines

    return as_lines(_prompts(target))
