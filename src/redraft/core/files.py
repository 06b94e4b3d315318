"""Where redraft keeps its files, and how it writes and names them."""

import filecmp
import glob
import hashlib
import json
import logging
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs

from redraft.core.errors import InputError
from redraft.core.jsonable import row_json

logger = logging.getLogger(__name__)


def home(*folders: str) -> Path:
    """Return a folder under `REDRAFT_HOME`, and create it if it is missing."""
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
    """Yield a hidden path beside `path`, which is removed afterwards."""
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
    """Replace `path` in one step, so that a crash leaves the old file or the new one. Its permissions are kept."""
    with scratch.open("rb+") as written:
        os.fsync(written.fileno())
    if path.is_file():
        shutil.copymode(path, scratch)
    scratch.replace(path.resolve())


def remove_leftovers(path: Path) -> None:
    """Remove the scratch files of processes that were killed while `replacing` it."""
    for leftover in path.resolve().parent.glob(f".{glob.escape(path.resolve().name)}.????????.part"):
        leftover.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write one of redraft's own files. For a path that the user chose, use `write_output`."""
    with replacing(path) as scratch:
        scratch.write_text(text, "utf-8", newline="")


def write_output(path: Path, text: str, earlier_name: str | None = None) -> None:
    """Write an output file, and keep whatever it held before, as `publish` does."""
    with scratch_for(path) as scratch:
        scratch.write_text(text, "utf-8", newline="")
        publish(scratch, path, earlier_name)


def publish(scratch: Path, path: Path, earlier_name: str | None = None) -> None:
    """Move a finished output to `path`. If that holds anything else, first copy it to `NAME.HASH.EXT` and say so.

    Every output file goes through here, so no command loses a user's file. `earlier_name` stands in for the hash.
    """
    if path.is_file() and path.stat().st_size and not filecmp.cmp(scratch, path, shallow=False):
        content = file_digest(path)
        kept = path.with_stem(f"{path.stem}.{earlier_name or content[:12]}")
        while kept.exists() and file_digest(kept) != content:
            kept = kept.with_stem(f"{kept.stem}.{content[:12]}")
        with replacing(kept) as copy:
            shutil.copyfile(path, copy)
        shutil.copystat(path, kept)
        logger.warning("What %s held before is now in %s.", path, kept)
    put_in_place(scratch, path)


def require_writable(path: Path, *inputs: object) -> None:
    """Refuse an output path that can't be written, or is one of the `inputs`, before any call is paid for."""
    if any(isinstance(read, str | os.PathLike) and Path(read).resolve() == path.resolve() for read in inputs):
        raise InputError(f"{path} is one of the files that this command reads. Name another to write.")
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
    """Return a hash of JSON-like data that ignores key order."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=row_json).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
