"""`show`, `diff` and `export`: the exact prompts, with no model call."""

import difflib
import json
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from redraft.cli import options
from redraft.cli.terminal import say
from redraft.core.files import write_text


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
    target: options.Target,
    out: Annotated[Path | None, Option(help="Write to this file, and not to standard output.")] = None,
) -> None:
    """Write each step's messages as JSON with {placeholders}, to use without redraft."""
    text = json.dumps(_prompts(target), indent=2)
    if out is None:
        print(text)
        return
    from redraft.jobs.targets import open_target

    open_target(target).require_free(out)
    write_text(out, text + "\n")


def _prompts(target: str) -> dict[str, Any]:
    from redraft.jobs.targets import open_target
    from redraft.variants.prompts import describe

    opened = open_target(target)
    return describe(opened.variant or opened.task)


def _lines(target: str) -> list[str]:
    from redraft.variants.prompts import as_lines

    return as_lines(_prompts(target))
