"""Finding, fetching and checking the weights behind `local:NAME`."""

import json
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import huggingface_hub as hub
import numpy as np
from filelock import FileLock

from redraft.core.errors import InputError
from redraft.core.files import digest, file_digest, home, replacing, write_text
from redraft.models.convert import USE_A_GGUF, convert, read_chat_template, require_convertible

PREFERRED_QUANTS = ("q4_k_m", "q4_0", "q8_0")
SMALL_FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"]
CHECKPOINT_FILES = [*SMALL_FILES, "*.safetensors", "*.safetensors.index.json"]
_TRAINED = re.compile(r"[a-z]+-([0-9a-f]{12})\.gguf")
_SHARD = re.compile(r"(.*)-\d{5}-of-(\d{5})\.gguf")
_QUANT = re.compile(r"(?<![a-z0-9])(?:i?q|b?f|fp|mxfp)(\d+)(?:_[a-z0-9]{1,3}(?![a-z0-9]))*(?![a-z0-9])")
logger = logging.getLogger(__name__)


def version(name: str) -> str:
    """Changes when the files under the name do. Refuses a name that can be neither a path nor a repo."""
    path = _path(name)
    if name and path.exists():
        return _stamp(_files_in(path) if path.is_dir() else _shards_of(path))
    _hub_name(name)
    return name


def find(name: str) -> Path:
    """A GGUF file for a path, a checkpoint folder, `owner/repo` or `owner/repo/file.gguf`."""
    path = _path(name)
    if path.is_file():
        # Not resolved: llama.cpp finds a model's other shards by the first one's name.
        return _shards_of(path.absolute())[0]
    if name and path.is_dir():
        return _converted(path)
    repo, file = _hub_name(name)
    # Once the weights are here, no run asks the hub again.
    if known := _known(name):
        return known
    with _asking_the_hub(name):
        weights = _download(repo, file) if file else _from_hub(repo)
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
            folder = _download_checkpoint(_hub_name(name)[0], advice)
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
    """The hash of the file, or of the first shard that holds tensors. Files are checked only when they change."""
    shards = _shards_of(weights)
    note = home("models") / f"{_stamp(shards)}.sha256"
    if not note.exists():
        with_tensors = [shard for shard in shards if _read(shard).tensors]
        write_text(note, file_digest((with_tensors or shards)[0]))
    return note.read_text("utf-8")


class Header(NamedTuple):
    """A file's chat template, or "", and what one token takes in the KV cache, or 0 if the file does not say."""

    chat_template: str
    bytes_per_token: int


def header(weights: Path) -> Header:
    """It is noted beside the hash, as reading a GGUF's header takes seconds."""
    note = home("models") / f"{fingerprint(weights)[:16]}.header.json"
    if not note.exists():
        write_text(note, json.dumps(_header(_read(weights))))
    return Header(*json.loads(note.read_text("utf-8")))


def _header(file: gguf.GGUFReader) -> Header:
    def value(key: str) -> Any:
        return field.contents() if (field := file.get_field(key)) else None

    def size(key: str) -> int:
        """Some architectures give one for each layer."""
        return int(np.max(value(key.format(arch=value(gguf.Keys.General.ARCHITECTURE))) or 0))

    model, attention = gguf.Keys.LLM, gguf.Keys.Attention
    heads = size(attention.HEAD_COUNT) or 1
    width = size(attention.KEY_LENGTH) or size(model.EMBEDDING_LENGTH) // heads
    # A key and a value, of two bytes a number.
    bytes_per_token = 4 * width * (size(attention.HEAD_COUNT_KV) or heads) * size(model.BLOCK_COUNT)
    return Header(value(gguf.Keys.Tokenizer.CHAT_TEMPLATE) or "", bytes_per_token)


def _read(file: Path) -> gguf.GGUFReader:
    try:
        return gguf.GGUFReader(file)
    except (ValueError, IndexError, KeyError, OSError, OverflowError) as error:
        raise InputError(f"{file} is not a whole GGUF file ({error}). Delete it and fetch it again.") from error


def _shard_names(file: str) -> list[str]:
    """Every file of the model that this one belongs to, in order."""
    if (shard := _SHARD.fullmatch(file)) is None or not int(shard[2]):
        return [file]
    return [f"{shard[1]}-{number:05}-of-{shard[2]}.gguf" for number in range(1, int(shard[2]) + 1)]


def _shards_of(file: Path) -> list[Path]:
    shards = [file.with_name(name) for name in _shard_names(file.name)]
    for shard in shards:
        if not shard.is_file():
            raise InputError(f"{file} is one of {len(shards)} shards, and {shard.name} is not beside it.")
    return shards


def _path(name: str) -> Path:
    path = Path(name).expanduser()
    if path.exists() or not _TRAINED.fullmatch(name):
        return path
    if known := _known(name):
        return known
    raise InputError(f"the trained weights {name} are not here. Put that file beside the variant, or in this folder.")


def _known(name: str) -> Path | None:
    if not _note(name).exists():
        return None
    path = Path(_note(name).read_text("utf-8"))
    return path if all(map(os.path.isfile, _shard_names(str(path)))) else None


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
    """The publisher's GGUF, from this repo or the one named after it; or else the checkpoint, converted."""
    files = hub.list_repo_files(repo)
    if file := _best_gguf(files):
        return _download(repo, file)
    try:
        published = hub.list_repo_files(f"{repo}-GGUF")
    except hub.errors.HfHubHTTPError:
        published = []
    if file := _best_gguf(published):
        return _download(f"{repo}-GGUF", file)
    if not any(file.endswith(".safetensors") for file in files):
        raise InputError(f"{repo} has neither .gguf nor .safetensors weights. {USE_A_GGUF}")
    return _converted(_download_checkpoint(repo, USE_A_GGUF))


def _best_gguf(files: list[str]) -> str | None:
    """A preferred quantization; or else the smallest of four bits or more; or else the largest."""

    def rank(file: str) -> tuple[int, int]:
        *_, quant = None, *_QUANT.finditer(file.lower())
        if quant and quant[0] in PREFERRED_QUANTS:
            return 0, PREFERRED_QUANTS.index(quant[0])
        bits = int(quant[1]) if quant else 16
        return (1, bits) if bits >= 4 else (2, -bits)

    models = [file for file in files if file.endswith(".gguf") and not re.search(r"mmproj|imatrix\.gguf", file)]
    return min((file for file in models if set(_shard_names(file)) <= set(files)), key=rank, default=None)


def _download(repo: str, file: str) -> Path:
    names = _shard_names(file)
    logger.info("Fetching %s from %s. This happens once.", ", ".join(names), repo)
    shards = [Path(hub.hf_hub_download(repo, name)) for name in names]
    return shards[0]


def _download_checkpoint(repo: str, advice: str) -> Path:
    """The small files come first, so that a checkpoint that can't be converted is refused before its weights come."""
    folder = Path(hub.snapshot_download(repo, allow_patterns=SMALL_FILES))
    require_convertible(folder, advice)
    read_chat_template(folder, advice)
    logger.info("Fetching %s. This happens once.", repo)
    return Path(hub.snapshot_download(repo, allow_patterns=CHECKPOINT_FILES))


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
