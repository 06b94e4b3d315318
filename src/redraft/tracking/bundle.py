"""The files of a logged model: the variant, its results, and the files that its task names or lists in `needs`.

No other file is copied, since an imported one may hold a key. Nothing is pickled, and no rows go.
The model lists no requirements, since an installer would look for redraft in a public index.
"""

import ast
import json
import logging
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from redraft.core.errors import InputError
from redraft.core.value import Value
from redraft.metrics import DATABASE_OPTIONS
from redraft.tasks.code import imported_files, syntax_of
from redraft.tasks.credentials import require_no_secret, require_no_secret_in
from redraft.tasks.schema import Use
from redraft.tasks.task import Task, built_in_folder
from redraft.tracking.store import VARIANT_FILE
from redraft.variants.provenance import locate
from redraft.variants.results import SCORES, Result
from redraft.variants.variant import FileRef, Variant

RESULT_FILE = "result.json"
# Paths in the bundle of the files that the checks use and that the task does not list.
LEFT_BEHIND_FILE = "left_behind.json"
logger = logging.getLogger(__name__)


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
            result_file.with_suffix(SCORES).write_text(scored.scores_json(), "utf-8")
    columns = [{"name": name, "type": "any", "required": True} for name in variant.task.inputs]
    outputs = [{"name": "output", "type": "any"}, {"name": "stop_reason", "type": "string"}]
    description = {
        "model_id": model_id,
        "flavors": {"python_function": {"loader_module": "redraft.tracking.serving", "data": VARIANT_FILE}},
        "signature": {"inputs": json.dumps(columns), "outputs": json.dumps(outputs)},
    }
    (folder / "MLmodel").write_text(json.dumps(description, indent=2), "utf-8")  # JSON is YAML.


def review_files(variant: Variant, *, sending: bool) -> None:
    """Refuse any secret in the task, list the files that MLflow gets, and name those that `needs` lacks."""
    for member in (variant, *variant.refiners.values()):
        require_no_secret(member.task)
    sent = {name: path for name, (path, _) in _sources(variant).items()}
    if sending and sent:
        for path in sent.values():
            require_no_secret_in(path)
        logger.info("MLflow gets these files of the task, and no others: %s.", ", ".join(sent))
    task = variant.task
    missing = list(_unlisted(variant, task.code_uses).values())
    if not any(Path(file.path).is_relative_to(built_in_folder()) for file in variant.files.values()):
        databases = [getattr(use, DATABASE_OPTIONS[use.use], "") for use in task.checks if use.use in DATABASE_OPTIONS]
        missing += [name for name in databases if name and not any(Path(n).is_relative_to(name) for n in task.needs)]
    if missing:
        logger.warning(
            "The task imports or reads %s, which MLflow does not get. To run the variant from MLflow, add the files "
            "that hold no secret to the task: needs = %s",
            ", ".join(missing),
            json.dumps([*task.needs, *missing], ensure_ascii=False),
        )


def _sources(variant: Variant) -> dict[str, tuple[Path, bool]]:
    """Return the files that may leave this machine, each with whether it is unchanged since the compile."""
    own = [name for name, file in variant.files.items() if not Path(file.path).is_relative_to(built_in_folder())]
    return {name: locate(variant, name) for name in own if name not in variant.task.data_files}


def _unlisted(variant: Variant, uses: Sequence[Use]) -> dict[Path, str]:
    """Return the files that this code imports or seems to read and the task lacks, each with its name for `needs`."""
    listed, found = {locate(variant, name)[0].resolve() for name in variant.files}, {}
    for use in uses:
        if use.code_file in _sources(variant) and (code := locate(variant, use.code_file)[0]).is_file():
            imported = imported_files(code)
            texts = [value for value in (use.model_extra or {}).values() if isinstance(value, str)]
            texts += [text for file in (code, *imported) for text in _strings_in(file)]
            for path in (*imported, *(code.parent / text for text in texts if not Path(text).is_absolute())):
                # A hidden file, such as .env, holds one machine's settings. `os.path.isfile` never raises.
                if os.path.isfile(path) and not path.name.startswith(".") and path.resolve() not in listed:  # noqa: PTH113
                    name = Path(use.code_file).parent / os.path.relpath(path, code.parent)
                    found[path.resolve()] = name.as_posix()
    return found


def require_complete(variant: Variant, task: Task, bundle: Path | None) -> None:
    """Names a file that the checks would miss, before a call is paid for. `bundle` is a fetched variant's folder."""
    needed = [locate(variant, name)[0] for name in variant.task.needs]
    needed += [value for check in task.checks for value in check.options.values() if isinstance(value, Path)]
    if bundle and (bundle / LEFT_BEHIND_FILE).is_file():
        for name in json.loads((bundle / LEFT_BEHIND_FILE).read_text("utf-8")):
            on_path = name.endswith(".py") and any(
                Path(entry, name.removeprefix("task/")).is_file() for entry in sys.path
            )
            needed += [] if on_path else [bundle / name]
    if missing := [str(path) for path in dict.fromkeys(needed) if not path.exists()]:
        raise InputError(
            f"the variant's checks read {', '.join(missing)}, which did not come with it. Put a copy there. "
            "MLflow brings the files that a task lists in `needs` when it is compiled."
        )


def _copy_task_files(folder: Path, variant: Variant) -> dict[str, FileRef]:
    """The task's files keep their places beside each other, since its code finds them that way."""
    sources = _sources(variant)
    ours = [name for name, file in variant.files.items() if not Path(file.path).is_relative_to(built_in_folder())]
    behind = _unlisted(variant, variant.task.checks)
    paths = [*(source.resolve() for source, _ in sources.values()), *behind]
    root = Path(os.path.commonpath([path.parent for path in paths])) if paths else folder

    def place(path: Path) -> Path:
        return folder / "task" / path.relative_to(root)

    places = {name: folder / "rows" / str(n) / Path(variant.files[name].path).name for n, name in enumerate(ours, 1)}
    for name, (source, intact) in sources.items():
        source = source.resolve()
        places[name] = place(source)
        if intact:
            require_no_secret_in(source)
            places[name].parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, places[name])
    if names := [place(path).relative_to(folder).as_posix() for path in behind]:
        (folder / LEFT_BEHIND_FILE).write_text(json.dumps(names), "utf-8")
    return {name: variant.files[name].but(path=str(path)) for name, path in places.items()}


def _strings_in(file: Path) -> list[str]:
    """Its string constants, and those that it joins as `folder / "lists" / "words.txt"`."""

    def joined(node: ast.AST) -> list[str]:
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
            return [*joined(node.left), *joined(node.right)]
        return [node.value] if isinstance(node, ast.Constant) and isinstance(node.value, str) else []

    return ["/".join(parts) for node in ast.walk(syntax_of(file)) if (parts := joined(node))]
