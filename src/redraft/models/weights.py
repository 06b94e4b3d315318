"""Finding, fetching and checking the weights behind `local:NAME`."""

import logging
import re
from pathlib import Path

import gguf
import huggingface_hub as hub
from filelock import FileLock

from redraft.core.errors import InputError
from redraft.core.files import digest, file_digest, home, replacing, write_text
from redraft.models.convert import convert

PREFERRED_QUANTS = ("q4_k_m", "q4_0", "q8_0")
CHECKPOINT_FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja", "*.safetensors"]
logger = logging.getLogger(__name__)


def version(name: str) -> str:
    """Changes when the files under the name do. Refuses a name that can be neither a path nor a repo."""
    path = Path(name).expanduser()
    if name and path.exists():
        return _stamp(_files_in(path) if path.is_dir() else [path])
    _hub_name(name)
    return name


def find(name: str) -> Path:
    """A GGUF file for a path, a checkpoint folder, `owner/repo` or `owner/repo/file.gguf`."""
    path = Path(name).expanduser()
    if path.is_file():
        return path.resolve()
    if name and path.is_dir():
        return _converted(path)
    repo, file = _hub_name(name)
    # Once the weights are here, no run asks the hub again.
    note = home("models") / f"{digest(name)[:16]}.path"
    if note.exists() and (known := Path(note.read_text("utf-8"))).is_file():
        return known
    try:
        weights = Path(hub.hf_hub_download(repo, file)) if file else _from_hub(repo)
    except InputError:
        raise
    except Exception as error:  # The hub's client raises its own errors, OSError and its HTTP library's.
        raise InputError(
            f"local:{name} is no folder here, and the model hub did not give it ({str(error).splitlines()[0]}). "
            "Check the name and the connection, or name a .gguf file."
        ) from error
    write_text(note, str(weights))
    return weights


def fingerprint(weights: Path) -> str:
    """The file's hash. The file is checked and hashed only when it has changed."""
    note = home("models") / f"{_stamp([weights])}.sha256"
    if not note.exists():
        try:
            gguf.GGUFReader(weights)
        except (ValueError, IndexError, KeyError, OSError, OverflowError) as error:
            raise InputError(f"{weights} is not a whole GGUF file ({error}). Delete it and fetch it again.") from error
        write_text(note, file_digest(weights))
    return note.read_text("utf-8")


def _hub_name(name: str) -> tuple[str, str | None]:
    parts = re.fullmatch(r"(\w[\w.-]*/[\w.-]+)(?:/(.+\.gguf))?", name)
    if parts is None or parts[1].endswith(".gguf"):
        raise InputError(f"local:{name}: no such file or folder. Name a .gguf file, a folder or a hub repo.")
    return parts[1], parts[2]


def _from_hub(repo: str) -> Path:
    published = _published_gguf(repo, hub.list_repo_files(repo))
    if published is None:
        try:
            published = _published_gguf(f"{repo}-GGUF", hub.list_repo_files(f"{repo}-GGUF"))
        except hub.errors.HfHubHTTPError:
            logger.info("Fetching %s. This happens once.", repo)
    return published or _converted(Path(hub.snapshot_download(repo, allow_patterns=CHECKPOINT_FILES)))


def _published_gguf(repo: str, files: list[str]) -> Path | None:
    whole = [file for file in files if file.endswith(".gguf") and "-of-0" not in file and "mmproj" not in file]
    preferred = [file for quant in PREFERRED_QUANTS for file in whole if quant in file.lower()]
    return Path(hub.hf_hub_download(repo, (preferred or whole)[0])) if whole else None


def _converted(folder: Path) -> Path:
    out = home("models") / f"{_stamp(_files_in(folder))}.gguf"
    with FileLock(f"{out}.lock"):
        if not out.exists():
            logger.info("Converting the weights for llama.cpp. This happens once.")
            with replacing(out) as scratch:
                convert(folder, scratch)
    return out


def _files_in(folder: Path) -> list[Path]:
    return sorted(file for file in folder.iterdir() if file.is_file())


def _stamp(files: list[Path]) -> str:
    return digest([(file.resolve(), file.stat().st_size, file.stat().st_mtime_ns) for file in files])[:16]
