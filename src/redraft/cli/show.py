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
    prompts = _prompts(target)
    if as_json:
        print(json.dumps(prompts))
        return
    for line in _lines(prompts):
        say(line, "bold" if line.startswith("== ") else "")


def diff(first: options.Target, second: options.Target) -> None:
    """Show how two targets' settings and messages differ."""
    changes = list(difflib.unified_diff(_lines(_prompts(first)), _lines(_prompts(second)), first, second, lineterm=""))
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
    return describe(opened.task, opened.variant)


def _lines(prompts: dict[str, Any]) -> list[str]:
    settings = ", ".join(f"{name}={value}" for name, value in prompts["settings"].items())
    lines = [
        f"Task {prompts['task']}, {prompts['method']}, "
        + (f"variant {prompts['variant']}" if prompts["variant"] else "untuned"),
        settings,
    ]
    for name, step in prompts["steps"].items():
        lines += ["", f"== {name}" + (f" ({step['model']})" if step["model"] else "")]
        notes = iter(step["examples"])
        for message in step["messages"]:
            note = f"  ({_evidence(next(notes))})" if message["role"] == "assistant" else ""
            lines += [f"[{message['role']}]{note}", *(f"  {line}" for line in message["content"].splitlines())]
    return lines


def _evidence(example: dict[str, Any]) -> str:
    from redraft.cli.render import effect
    from redraft.optimizers.record import Example

    return effect(Example(fields={}, **example))
