"""Where redraft keeps its files, and how it writes and names them."""

import glob
import hashlib
import json
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs

from redraft.core.errors import InputError
from redraft.core.jsonable import row_json


def home(*folders: str) -> Path:
    """A folder under `REDRAFT_HOME`, made if need be."""
    root = Path(os.environ.get("REDRAFT_HOME") or platformdirs.user_data_dir("redraft"))
    folder = root.expanduser().resolve().joinpath(*folders)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}. Set REDRAFT_HOME to a writable folder.") from error
    return folder


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` only once it is whole."""
    with scratch_for(path) as scratch:
        yield scratch
        put_in_place(scratch, path)


@contextmanager
def scratch_for(path: Path) -> Iterator[Path]:
    """A hidden path beside `path`, which is removed afterwards."""
    path = path.resolve()
    scratch = path.with_name(f".{path.name}.{secrets.token_hex(4)}.part")
    try:
        yield scratch
    except OSError as error:
        # A failed write names no file, or the scratch one.
        if error.errno and error.filename in (None, str(scratch)):
            error.filename = str(path)
        raise
    finally:
        scratch.unlink(missing_ok=True)


def put_in_place(scratch: Path, path: Path) -> None:
    """In one step, so that a crash leaves the old file or the new one."""
    with scratch.open("rb+") as written:
        os.fsync(written.fileno())
    scratch.replace(path.resolve())


def remove_leftovers(path: Path) -> None:
    """The scratch files of processes that were killed while `replacing` it."""
    for leftover in path.resolve().parent.glob(f".{glob.escape(path.resolve().name)}.????????.part"):
        leftover.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, "utf-8", newline="")


def require_writable(path: Path) -> None:
    """Refuse an output path now, and not after the calls are paid for."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a file. Name a file to write.")
    if not path.parent.is_dir():
        raise InputError(f"{path}: the folder {path.parent} does not exist. Create it first.")
    if fault := _write_fault(path.resolve().parent):
        raise InputError(f"{path}: the folder {path.parent} is not writable ({fault}). Name another.")


def require_home(*folders: str) -> None:
    """Refuse now a `REDRAFT_HOME` that can't take what a job will store in these folders."""
    for folder in map(home, folders):
        if fault := _write_fault(folder):
            raise InputError(f"{folder}: {fault}. Set REDRAFT_HOME to a writable folder.")


def _write_fault(folder: Path) -> str | None:
    """Permissions don't tell of a full disk or a read-only mount, so this writes a byte."""
    try:
        with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
            probe.write(b"0")
    except OSError as error:
        return error.strerror
    return None


def digest(value: Any) -> str:
    """A hash of JSON-like data that ignores key order."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=row_json).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
