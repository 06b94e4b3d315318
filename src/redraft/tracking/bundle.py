"""The files of a logged model: the variant, what its checks need, and results. Nothing is pickled, and no rows go.

It lists no requirements, since an installer would look for redraft in a public index.
"""

import ast
import json
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from redraft.core.errors import InputError
from redraft.core.value import Value
from redraft.metrics import DATABASE_OPTIONS
from redraft.tasks.code import neighbours
from redraft.tasks.task import Task, built_in_folder
from redraft.tracking.store import VARIANT_FILE
from redraft.variants.provenance import locate
from redraft.variants.results import Result
from redraft.variants.variant import FileRef, Variant

RESULT_FILE = "result.json"
# Paths in the bundle of the files that `_left_behind` found.
LEFT_BEHIND_FILE = "left_behind.json"


class Scored(Value):
    """A variant and its result on the test rows."""

    variant: Variant
    result: Result


def files_of(variant_id: str, own_id: str) -> tuple[str, str]:
    """Where a bundle has a variant and its result: its own, or a baseline of the same compile."""
    if variant_id == own_id:
        return VARIANT_FILE, RESULT_FILE
    return f"baselines/{variant_id}.json", f"baselines/{variant_id}.result.json"


def write_bundle(
    folder: Path, model_id: str, variant: Variant, result: Result | None, baselines: Sequence[Scored]
) -> None:
    files = _copy_task_files(folder, variant)
    for member, scored in [(variant, result), *((other.variant, other.result) for other in baselines)]:
        variant_file, result_file = (folder / name for name in files_of(member.id, variant.id))
        variant_file.parent.mkdir(exist_ok=True)
        member.but(files={name: files.get(name, file) for name, file in member.files.items()}).save(variant_file)
        if scored:
            result_file.write_text(scored.model_dump_json(), "utf-8")
    columns = [{"name": name, "type": "any", "required": True} for name in variant.task.inputs]
    outputs = [{"name": "output", "type": "any"}, {"name": "stop_reason", "type": "string"}]
    description = {
        "model_id": model_id,
        "flavors": {"python_function": {"loader_module": "redraft.tracking.serving", "data": VARIANT_FILE}},
        "signature": {"inputs": json.dumps(columns), "outputs": json.dumps(outputs)},
    }
    (folder / "MLmodel").write_text(json.dumps(description, indent=2), "utf-8")  # JSON is YAML.


def unsent(variant: Variant) -> list[str]:
    """The names of what the checks read and the bundle lacks: files of the user's code, and databases."""
    task = variant.task
    databases = [getattr(use, DATABASE_OPTIONS[use.use], "") for use in task.checks if use.use in DATABASE_OPTIONS]
    built_in = any(Path(file.path).is_relative_to(built_in_folder()) for file in variant.files.values())
    unlisted = [name for name in databases if not any(Path(need).is_relative_to(name) for need in task.needs)]
    return [*(path.name for path in _left_behind(variant)), *(() if built_in else unlisted)]


def _left_behind(variant: Variant) -> list[Path]:
    """Files that the checks seem to read, and that the task does not list. They may hold a key, so they stay."""
    own = {locate(variant, name)[0].resolve() for name in variant.files}
    named: list[Path] = []
    for use in variant.task.checks:
        if use.code_file and (code := locate(variant, use.code_file)[0]).is_file():
            texts = [value for value in (use.model_extra or {}).values() if isinstance(value, str)]
            texts += [text for file in (code, *neighbours(code)) for text in _strings_in(file)]
            named += [code.parent / text for text in texts if not Path(text).is_absolute()]
    return sorted({path.resolve() for path in named if os.path.isfile(path)} - own)  # noqa: PTH113 (it never raises)


def require_complete(variant: Variant, task: Task, bundle: Path | None) -> None:
    """Names a file that the checks would miss, before a call is paid for. `bundle` is a fetched variant's folder."""
    needed = [locate(variant, name)[0] for name in variant.task.needs]
    needed += [value for check in task.checks for value in check.options.values() if isinstance(value, Path)]
    if bundle and (bundle / LEFT_BEHIND_FILE).is_file():
        needed += [bundle / name for name in json.loads((bundle / LEFT_BEHIND_FILE).read_text("utf-8"))]
    if missing := [str(path) for path in dict.fromkeys(needed) if not path.exists()]:
        raise InputError(
            f"the variant's checks read {', '.join(missing)}, which did not come with it. Put a copy there. "
            "MLflow brings the files that a task lists in `needs` when it is compiled."
        )


def _copy_task_files(folder: Path, variant: Variant) -> dict[str, FileRef]:
    """The task's files keep their places beside each other, since its code finds them that way."""
    ours = [name for name, file in variant.files.items() if not Path(file.path).is_relative_to(built_in_folder())]
    sources = {name: locate(variant, name) for name in ours if name not in variant.task.data_files}
    behind = _left_behind(variant) if sources else []
    paths = [*(source.resolve() for source, _ in sources.values()), *behind]
    root = Path(os.path.commonpath([path.parent for path in paths])) if paths else folder

    def place(path: Path) -> Path:
        return folder / "task" / path.relative_to(root)

    places = {name: folder / "rows" / str(n) / Path(variant.files[name].path).name for n, name in enumerate(ours, 1)}
    for name, (source, intact) in sources.items():
        source = source.resolve()
        places[name] = place(source)
        for original in (source, *(neighbours(source) if source.suffix == ".py" else ())) if intact else ():
            place(original).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(original, place(original))
    if names := [place(path).relative_to(folder).as_posix() for path in behind if not place(path).exists()]:
        (folder / LEFT_BEHIND_FILE).write_text(json.dumps(names), "utf-8")
    return {name: variant.files[name].but(path=str(path)) for name, path in places.items()}


def _strings_in(file: Path) -> list[str]:
    """Its string constants, and those that it joins as `folder / "lists" / "words.txt"`."""

    def joined(node: ast.AST) -> list[str]:
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
            return [*joined(node.left), *joined(node.right)]
        return [node.value] if isinstance(node, ast.Constant) and isinstance(node.value, str) else []

    with suppress(SyntaxError, ValueError):
        return ["/".join(parts) for node in ast.walk(ast.parse(file.read_bytes())) if (parts := joined(node))]
    return []
