"""llama.cpp's server, run inside this process."""

import atexit
import datetime
import http.client
import json
import os
import re
import secrets
import shutil
import tempfile
from contextlib import closing, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import xllamacpp
from dspy import lm15
from filelock import FileLock, Timeout

from redraft.core.files import home
from redraft.models import weights

Json = dict[str, Any]
Tokens = tuple[int, ...]

# The date that a chat template is told.
TODAY = datetime.date(2025, 7, 8)
NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}


def server_params(path: Path, *, slots: int, context: int, cores: int) -> Any:
    """llama.cpp's settings: each slot has a KV cache of its own, for `context` tokens."""
    params = xllamacpp.CommonParams()
    params.model.path = str(path)
    params.chat_template = with_fixed_date(weights.header(path).chat_template)
    params.n_parallel = slots
    params.n_ctx = slots * context
    # On a CPU, either a shared cache or flash attention makes a call much slower where the prompt has examples.
    params.kv_unified = False
    params.flash_attn_type = xllamacpp.llama_flash_attn_type.LLAMA_FLASH_ATTN_TYPE_DISABLED
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = cores
    # Its own prompt cache hands a saved prompt to one slot only.
    params.cache_ram_mib = 0
    params.cache_idle_slots = False
    params.warmup = False
    params.verbosity = -1
    params.ui = False
    return params


class LlamaServer:
    """A loaded model. Slots' states are saved as files in `folder`."""

    def __init__(self, name: str, params: Any) -> None:
        self.folder, self._folder_lock = _new_state_folder()
        params.slot_save_path = f"{self.folder}{os.sep}"
        # The server also listens on a loopback port, which no other program should use.
        self._key = secrets.token_hex(16)
        params.api_keys = [self._key]
        atexit.register(self.close)
        try:
            self._server = xllamacpp.Server(params)
        except RuntimeError as error:
            raise lm15.ConfigurationError(
                f"llama.cpp could not load {name} ({error}). Check the file, and that memory is free."
            ) from error
        self.listening_address: str = self._server.listening_address

    def chat(self, body: Json) -> Json:
        return _checked(self._server.handle_chat_completions(body | NO_THINKING))

    def tokenize(self, messages: list[Json]) -> Tokens:
        """The prompt that the model would read for these messages."""
        prompt = _checked(self._post("/apply-template", {"messages": messages} | NO_THINKING))["prompt"]
        return tuple(_checked(self._post("/tokenize", {"content": prompt, "add_special": True}))["tokens"])

    def slot_action(self, action: str, slot: int, file: str = "") -> Json | None:
        """Save or restore a slot's state. `None` is a failure, which costs time and nothing else."""
        answer = self._post(f"/slots/{slot}?action={action}", {"filename": file})
        return None if "error" in answer else answer

    def close(self) -> None:
        self._server = None
        shutil.rmtree(self.folder, ignore_errors=True)
        atexit.unregister(self.close)

    def _post(self, route: str, body: Json) -> Json:
        """For the routes that only the port offers."""
        try:
            with closing(http.client.HTTPConnection(urlsplit(self.listening_address).netloc)) as connection:
                connection.request("POST", route, json.dumps(body), {"Authorization": f"Bearer {self._key}"})
                answer: Json = json.load(connection.getresponse())
                return answer
        except OSError as error:
            raise lm15.TransportError(f"llama.cpp did not answer ({error})") from error


def _checked(answer: Json) -> Json:
    if not answer.keys() & {"choices", "prompt", "tokens"}:
        message = str(answer.get("error", answer).get("message"))
        if "context" in message:
            raise lm15.ContextLengthError(f"{message} Raise REDRAFT_LOCAL_CONTEXT.")
        raise lm15.InvalidRequestError(message)
    return answer


def _new_state_folder() -> tuple[Path, FileLock]:
    """A folder, and the lock that marks it as in use. Those left by killed processes are large, and are removed."""
    with FileLock(home() / "prefixes.lock"):
        for folder in home("prefixes").iterdir():
            with suppress(Timeout, OSError), FileLock(folder / "lock", timeout=0):
                shutil.rmtree(folder, ignore_errors=True)
        path = Path(tempfile.mkdtemp(dir=home("prefixes")))
        lock = FileLock(path / "lock", thread_local=False)
        lock.acquire()
        return path, lock


def with_fixed_date(template: str) -> str:
    """A template that prints today's date would make another prompt, and other replies, every day."""
    return re.sub(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""", lambda call: repr(TODAY.strftime(call[2])), template)
