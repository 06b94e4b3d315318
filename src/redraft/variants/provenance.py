"""Which files were compiled under this `REDRAFT_HOME`. Their code runs unasked; other code needs consent."""

from pathlib import Path

from redraft.core.errors import InputError
from redraft.core.files import digest, home, write_text
from redraft.metrics import DATABASE_OPTIONS
from redraft.tasks.code import code_digest
from redraft.tasks.credentials import variables_in
from redraft.tasks.digests import has_digest
from redraft.tasks.schema import Use
from redraft.variants.variant import Variant


def remember(variant: Variant) -> None:
    for file in variant.files.values():
        write_text(_note(file.sha256), file.path)
    for use in variant.task.code_uses:
        _note(_function_key(variant, use)).touch()
    _note(variant.id).touch()


def require_harmless(variant: Variant) -> None:
    """A variant's prompts decide what the model writes, so running that is running its author's code."""
    doing = [act for member in (variant, *variant.refiners.values()) for act in _risky_acts(member)]
    if doing and not _note(variant.id).exists():
        raise InputError(
            f"the variant {doing[0]}, and was not compiled here. Read it with `redraft show`, then pass --trust-code."
        )


def _risky_acts(variant: Variant) -> list[str]:
    settings, scoring = vars(variant.settings), (*variant.task.checks, *variant.task.reviewers, *variant.task.metrics)
    # A task's Python file needs consent of its own, and a plugin does not.
    variables = variables_in([use.model_extra for use in scoring if not use.code_file])
    acts = {
        f"reads the environment variable {', '.join(variables)}": variables,
        "runs the code that the model writes": variant.task.runs_outputs or "python" in (settings.get("tools") or ()),
        f"sends the model the files in {settings.get('documents')}": settings.get("documents"),
        "reads a database and shows the model its values": any(use.use in DATABASE_OPTIONS for use in scoring),
        f"uses the file {settings.get('memory')}": settings.get("memory"),
    }
    return [act for act, does in acts.items() if does]


def locate(variant: Variant, name: str) -> tuple[Path, bool]:
    """The file, and whether it is as it was: where the variant says, or where it was when compiled here."""
    if (file := variant.files.get(name)) is None:
        raise InputError(f"the variant's entry for {name!r} is missing. Compile it again.")
    places = [Path(file.path)]
    if _note(file.sha256).is_file():
        places.append(Path(_note(file.sha256).read_text("utf-8")))
    present = [place for place in places if place.is_file()]
    if name in variant.task.needs:
        present = present[:1]  # The code reads the copy beside it, even if another copy is unchanged.
    intact = [place for place in present if has_digest(place, file.sha256)]
    return (intact or present or places)[0], bool(intact)


def require_trusted(variant: Variant, use: Use, *, trust_code: bool) -> None:
    path, intact = locate(variant, str(use.code_file))
    if not path.is_file():
        raise InputError(f"the variant needs {use.code_file}, which is not at {path}. Put it there.")
    if trust_code:
        return
    if not intact:
        raise InputError(f"{path} has changed since the variant was compiled. Compile again, or pass --trust-code.")
    if not _note(_function_key(variant, use)).exists():
        raise InputError(
            f"the variant runs {use.use}, which in this form was not compiled here. "
            f"Read {path}, then pass --trust-code."
        )


def _function_key(variant: Variant, use: Use) -> str:
    return digest([code_digest(locate(variant, str(use.code_file))[0]), use.use.rpartition(":")[2]])


def _note(key: str) -> Path:
    return home("compiled") / digest(key)[:32]
