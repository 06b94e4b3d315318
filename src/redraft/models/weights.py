"""Finding, fetching and checking the weights behind `local:NAME`."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import gguf
import huggingface_hub as hub
from filelock import FileLock

from redraft.core.errors import InputError
from redraft.core.files import digest, file_digest, home, replacing, write_text
from redraft.models.convert import convert, require_convertible

PREFERRED_QUANTS = ("q4_k_m", "q4_0", "q8_0")
SMALL_FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"]
CHECKPOINT_FILES = [*SMALL_FILES, "*.safetensors", "*.safetensors.index.json"]
_TRAINED = re.compile(r"[a-z]+-([0-9a-f]{12})\.gguf")
logger = logging.getLogger(__name__)


def version(name: str) -> str:
    """Changes when the files under the name do. Refuses a name that can be neither a path nor a repo."""
    path = _path(name)
    if name and path.exists():
        return _stamp(_files_in(path) if path.is_dir() else [path])
    _hub_name(name)
    return name


def find(name: str) -> Path:
    """A GGUF file for a path, a checkpoint folder, `owner/repo` or `owner/repo/file.gguf`."""
    path = _path(name)
    if path.is_file():
        return path.resolve()
    if name and path.is_dir():
        return _converted(path)
    repo, file = _hub_name(name)
    # Once the weights are here, no run asks the hub again.
    if known := _known(name):
        return known
    with _asking_the_hub(name):
        weights = Path(hub.hf_hub_download(repo, file)) if file else _from_hub(repo)
    write_text(_note(name), str(weights))
    return weights


def checkpoint(name: str, advice: str) -> Path:
    """The safetensors folder to train from. `advice` is for one that could not be converted afterwards."""
    config = _known(f"{name}/config.json")
    folder = config.parent if config and not Path(name).exists() else Path(name).expanduser()
    if folder.is_dir():
        require_convertible(folder, advice)
    else:
        with _asking_the_hub(name):
            require_convertible(Path(hub.snapshot_download(_hub_name(name)[0], allow_patterns=SMALL_FILES)), advice)
            folder = Path(hub.snapshot_download(name, allow_patterns=CHECKPOINT_FILES))
        write_text(_note(f"{name}/config.json"), str(folder / "config.json"))
    if not any(folder.glob("*.safetensors")):
        raise InputError(f"local:{name} has no .safetensors weights to train. {advice}")
    return folder.resolve()


def trained_name(kind: str, sha256: str) -> str:
    """A trained model is named by its content and by no path, so its variant can move and other weights are another."""
    return f"{kind}-{sha256[:12]}.gguf"


def adopt(path: Path) -> None:
    """If this is a trained model's file, `local:NAME` finds it from now on."""
    if (named := _TRAINED.fullmatch(path.name)) and path.is_file() and _known(path.name) != path.resolve():
        if not fingerprint(path).startswith(named[1]):
            raise InputError(f"{path} is not the file that was trained under this name. Copy it again.")
        write_text(_note(path.name), str(path.resolve()))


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


def _path(name: str) -> Path:
    path = Path(name).expanduser()
    if path.exists() or not _TRAINED.fullmatch(name):
        return path
    if known := _known(name):
        return known
    raise InputError(f"the trained weights {name} are not here. Put that file beside the variant, or in this folder.")


def _known(name: str) -> Path | None:
    return path if _note(name).exists() and (path := Path(_note(name).read_text("utf-8"))).is_file() else None


def _note(name: str) -> Path:
    return home("models") / f"{digest(name)[:16]}.path"


@contextmanager
def _asking_the_hub(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # The hub's client raises its own errors, OSError and its HTTP library's.
        raise InputError(
            f"local:{name} is no folder here, and the model hub did not give it ({str(error).splitlines()[0]}). "
            "Check the name and the connection, or name a .gguf file."
        ) from error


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
