"""From what the user named to a model that can be called."""

import copyreg
import functools
import importlib.util
import os
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import urlsplit

import dspy
from dspy.utils.exceptions import LMConfigurationError

from redraft.core.errors import InputError
from redraft.core.files import digest, home
from redraft.models import context
from redraft.models.dspy_internals import route
from redraft.models.journal import Journal
from redraft.models.metered import MeteredLM

DEFAULT_MODEL = "local:HuggingFaceTB/SmolLM2-1.7B-Instruct"
LOCAL_REPLY_TOKENS = 512
REMOTE_REPLY_TOKENS = 2048
TIMEOUT_SECONDS = 300
CREDENTIALS = ("api_key", "headers", "extra_headers", "extra_query", "azure_ad_token_provider")

Model: TypeAlias = str | dspy.BaseLM


def connect(
    model: Model | None = None,
    *,
    api_base: str | None = None,
    cache: bool = True,
    price: tuple[float, float] | None = None,
) -> MeteredLM:
    """A model to pass wherever redraft or DSPy takes one.

    `model` is `local:<hub repo, folder or .gguf>`, a DSPy model string or a DSPy LM. With `api_base`, it is a
    name on that chat-completions server. `price` is dollars per million input and output tokens.
    """
    if model is None:
        if api_base:
            raise InputError("--api-base needs --model: the name that the server knows its model by.")
        model = dspy.settings.lm or DEFAULT_MODEL
    if isinstance(model, MeteredLM):
        return model
    if not isinstance(model, str):
        return _wrap(model, model.model, cache and model.cache, price)
    lm = _local(model, cache) if model.startswith("local:") else _wrap(_remote(model, api_base), model, cache, price)
    lm.by_name = True
    return lm


def beside(lm: MeteredLM, other: Model | None) -> MeteredLM:
    """A further model of the same job, such as a judge. It is on `lm`'s server unless it names a provider."""
    if other is None or other == lm.name:
        return lm
    on_server = isinstance(other, str) and not names_provider(other)
    return connect(other, api_base=lm.api_base if on_server else None, cache=lm.journal is not None)


def metering_default_lm(jobs_model: MeteredLM) -> AbstractContextManager[None]:
    """Under a cap, calls to DSPy's configured LM are reserved first, so that a user's metric can't pass the cap."""
    lm, meter = dspy.settings.lm, context.current().meter
    if lm is None or meter is None or not meter.capped:
        return nullcontext()
    block: AbstractContextManager[None] = dspy.context(lm=beside(jobs_model, lm))
    return block


def names_provider(name: str) -> bool:
    """Whether DSPy knows where to send this name, unlike `Qwen/Qwen3-8B` or `llama3.2`."""
    return "/" in name.strip("/") and route(dspy.LM(name)) is not None


def _local(name: str, cache: bool) -> MeteredLM:
    from redraft.models.local import engine_for  # llama.cpp is loaded only for those who use it.

    engine = engine_for(name.removeprefix("local:"))
    lm = dspy.LM("local", engine=engine, temperature=0.0, max_tokens=LOCAL_REPLY_TOKENS)
    return MeteredLM(lm, name=name, source=engine.fingerprint, journal=_journal() if cache else None, price=(0, 0))


def _remote(name: str, api_base: str | None) -> dspy.LM:
    options: dict[str, Any] = {"timeout": TIMEOUT_SECONDS}
    if api_base:
        address = urlsplit(api_base)
        if address.scheme not in ("http", "https") or not address.netloc:
            raise InputError("--api-base must be a URL such as http://localhost:8000/v1")
        options["api_base"] = api_base.rstrip("/")
        if key := os.environ.get("REDRAFT_API_KEY"):
            options["api_key"] = key
        if not names_provider(name):
            name = f"hosted_vllm/{name}"  # This route speaks chat completions and needs no key.
        elif name.startswith("openai/"):
            # DSPy would post to /v1/responses, which few other servers have, and insist on a key.
            options = {"model_type": "chat", "api_key": os.environ.get("OPENAI_API_KEY", "none"), **options}
    try:
        try:
            lm = dspy.LM(name, temperature=0.0, max_tokens=REMOTE_REPLY_TOKENS, **options)
        except LMConfigurationError:
            lm = dspy.LM(name, **options)  # Reasoning models refuse both settings.
    except ValueError as error:
        raise InputError(f"--model: {error}") from None
    if route(lm) is None and not importlib.util.find_spec("litellm"):
        raise InputError(
            f"unknown model {name!r}. Write provider/model (openai/gpt-4o-mini) or local:<hub repo, folder or .gguf>, "
            "or add --api-base URL for a server of your own. Some providers need `pip install litellm`."
        )
    return lm


def _wrap(lm: dspy.BaseLM, name: str, cache: bool, price: tuple[float, float] | None) -> MeteredLM:
    if not isinstance(lm.engine, str):
        # Nothing says what a custom engine runs, so its replies must not outlive it.
        return MeteredLM(lm, name=name, source=lambda: f"{name} {id(lm.engine)}", price=price)
    provider = name.partition("/")[0].upper()
    endpoints = [lm.kwargs.get(key) for key in ("api_base", "base_url")]
    endpoints += [os.environ.get(f"{provider}_{suffix}") for suffix in ("API_BASE", "BASE_URL", "ENDPOINT")]
    source = digest([lm.model, endpoints])
    return MeteredLM(lm, name=name, source=lambda: source, journal=_journal() if cache else None, price=price)


def _pickled(lm: MeteredLM) -> tuple[Any, ...]:
    """For DSPy's `save_program`: the model's name, address and settings, without its credentials or its journal."""
    own = None if lm.by_name else lm.inner.copy(**{key: None for key in CREDENTIALS if key in lm.inner.kwargs})
    return _unpickled, (own, lm.name, lm.api_base, lm.journal is not None, lm.price), {"kwargs": lm.kwargs}


def _unpickled(
    own: dspy.BaseLM | None, name: str, api_base: str | None, cache: bool, price: tuple[float, float] | None
) -> MeteredLM:
    return connect(name, api_base=api_base, cache=cache, price=price) if own is None else _wrap(own, name, cache, price)


copyreg.pickle(MeteredLM, _pickled)


def _journal() -> Journal:
    return _open_journal(home() / "journal.db")


@functools.cache
def _open_journal(path: Path) -> Journal:
    return Journal(path)
