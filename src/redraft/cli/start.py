"""`init`, `tasks` and `ui`."""

import os
import re
import shlex
import shutil
import sys
from importlib import resources
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from redraft.cli import options
from redraft.cli.terminal import json_output, say, table
from redraft.core.errors import InputError
from redraft.core.files import write_text

STARTER_FILES = ("task.toml", "rules.py", "notes.csv")


def init(
    folder: Annotated[Path, Argument(metavar="DIR")] = Path(),
    rows: Annotated[Path | None, Option("--from", help="Propose a task for this file's columns.")] = None,
    brief: Annotated[str | None, Option(help="With --from: what to write, and what makes it good.")] = None,
    label: Annotated[str | None, Option(help="With --from: the column of right answers. Default: by name.")] = None,
) -> None:
    """Write a working task to edit."""
    if rows:
        return _init_from(folder, rows, brief, label)
    if brief or label:
        raise InputError("--brief and --label go with --from FILE.")
    starter = resources.files("redraft.cli") / "starter"
    _write_new(folder, {name: (starter / name).read_text("utf-8") for name in STARTER_FILES})
    task = shlex.quote(str(folder / "task.toml"))
    say(f"Wrote {', '.join(STARTER_FILES)} to {folder}. Try it, then make it yours:")
    say(f"  {command()} run {task} --input change='Retry uploads that time out' --input ticket=APP-7")
    say(f"  {command()} compile {task} --max-calls 300")
    return None


def _init_from(folder: Path, rows: Path, brief: str | None, label: str | None) -> None:
    from redraft.tasks.decode import is_packed
    from redraft.tasks.propose import propose

    out, unpacked = folder / "task.toml", rows.with_suffix("") if is_packed(rows) else rows
    name = re.sub(r"[^\w .-]+", "-", unpacked.stem).strip(" .-")[:100] or "task"
    data_path = Path(os.path.relpath(rows.resolve(), folder.resolve())).as_posix()
    text = propose(rows, name=name, data_path=data_path, brief=brief, label=label)
    _write_new(folder, {out.name: text})
    say(f"{text}\nWrote that to {out}. It is a guess: read it, then")
    say(f"  {command()} compile {shlex.quote(str(out))} --max-calls 300")


def _write_new(folder: Path, files: dict[str, str]) -> None:
    if taken := [name for name in files if (folder / name).exists()]:
        raise InputError(f"{folder / taken[0]} exists already. Name another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            write_text(folder / name, text)
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}. Name another folder.") from None


def tasks(as_json: options.AsJson = False) -> None:
    """List the built-in tasks."""
    from redraft.tasks.task import Task, built_in_tasks

    listed, lines = [], []
    for task in map(Task.load, built_in_tasks().values()):
        inputs, brief = task.definition.inputs, task.definition.brief
        sizes = {name: len(rows) for name, rows in task.splits._asdict().items()}
        listed.append({"name": task.name, "inputs": inputs, "rows": sizes, "brief": brief})
        lines.append((task.name, ", ".join(inputs), "/".join(map(str, sizes.values())), brief))
    with json_output(as_json) as emit:
        emit({"tasks": listed}) if as_json else table(["Task", "Inputs", "Train/dev/test", "Brief"], lines)


def ui(port: Annotated[int, Option(min=1, max=65535, help="The port on this machine.")] = 5000) -> None:
    """Open the tracked compiles in MLflow's UI."""
    from redraft.tracking.store import tracking_uri, ui_command, ui_pages

    if tracking_uri().startswith(("http://", "https://", "databricks")):
        say("MLFLOW_TRACKING_URI names a server, which has its own UI. Open that address in a browser.")
        return
    arguments = ui_command(port)
    say(f"Starting MLflow at http://127.0.0.1:{port} (Ctrl-C stops it).")
    for task, page in ui_pages(port).items():
        say(f"  {task}: {page}")
    sys.stdout.flush()
    os.execv(arguments[0], arguments)


def command() -> str:
    """How the user can call redraft again: its folder need not be on the PATH."""
    if shutil.which("redraft"):
        return "redraft"
    if Path(sys.argv[0]).stem == "redraft":
        return shlex.quote(sys.argv[0])
    return f"{shlex.quote(sys.executable)} -m redraft"
