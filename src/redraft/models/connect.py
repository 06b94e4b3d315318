"""From what the user named to a model that can be called."""

import copyreg
import functools
import importlib.util
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, TypeAlias
from urllib.parse import urlsplit

import dspy

from redraft.core.errors import BadReplyError, InputError, UnreachedError
from redraft.core.files import digest
from redraft.core.usage import Price, checked_price
from redraft.models import context
from redraft.models.dspy_internals import route
from redraft.models.journal import home_journal
from redraft.models.metered import MeteredLM
from redraft.models.prices import price_list
from redraft.models.providers import Provider

DEFAULT_MODEL = "local:HuggingFaceTB/SmolLM2-1.7B-Instruct"
LOCAL_REPLY_TOKENS = 512
REMOTE_REPLY_TOKENS = 2048
TIMEOUT_SECONDS = 300
LITELLM_PROVIDERS = ("bedrock", "vertex_ai", "databricks", "mistral", "sagemaker", "watsonx")
CREDENTIALS = ("api_key", "headers", "extra_headers", "extra_query", "azure_ad_token_provider")

Model: TypeAlias = str | dspy.BaseLM
Prices: TypeAlias = Price | Mapping[str, Price] | None
logger = logging.getLogger(__name__)


def connect(
    model: Model | None = None, *, api_base: str | None = None, cache: bool = True, price: Prices = None
) -> MeteredLM:
    """Return a model to pass wherever redraft or DSPy takes one. With `cache`, all of its calls are journaled.

    `model` is `local:<hub repo, folder or .gguf>`, a DSPy model string or a DSPy LM. With `api_base`, it is a
    name on that chat-completions server. `price` is this model's price in dollars per million input and output
    tokens, or a mapping from model names to prices, which also covers a job's teacher, judge and step models.
    """
    lm = as_metered(model, api_base=api_base, cache=cache, price=price)
    if lm.cacheable and lm is not model:
        lm.own_journal = home_journal()
    return lm


def as_metered(
    model: Model | None = None, *, api_base: str | None = None, cache: bool = True, price: Prices = None
) -> MeteredLM:
    """Like `connect`, but the model is journaled only during a job. Programs wrap the models they get with this."""
    if model is None:
        if api_base:
            raise InputError("--api-base needs --model: the name that the server knows its model by.")
        model = dspy.settings.lm or DEFAULT_MODEL
    if isinstance(model, MeteredLM):
        return model
    name = model if isinstance(model, str) else model.model
    given = price if isinstance(price, Mapping) else {} if price is None else {name: price}
    prices = {priced: checked_price(pair) for priced, pair in given.items()}
    if not isinstance(model, str):
        return _wrap(model, name, cache and model.cache, prices)
    is_local = name.startswith("local:")
    lm = _local(name, cache, prices) if is_local else _wrap(_remote(name, api_base), name, cache, prices)
    lm.by_name = True
    return lm


def beside(lm: MeteredLM, other: Model | None) -> MeteredLM:
    """Return another model of the same job, such as a judge. It is on `lm`'s server unless it names a provider."""
    if other is None or other == lm.name:
        return lm
    on_server = isinstance(other, str) and not names_provider(other)
    wrap = connect if lm.own_journal else as_metered
    return wrap(other, api_base=lm.api_base if on_server else None, cache=lm.cacheable, price=lm.prices)


@contextmanager
def running_job(models: Sequence[MeteredLM]) -> Iterator[None]:
    """Journal the block's calls. If it runs to its end, drop from the journal what only a resume would need.

    Under a cap, calls to DSPy's configured LM are reserved first, so that a user's metric can't pass the cap.
    """
    default, meter = dspy.settings.lm, context.current().meter
    reserving = dspy.context(lm=beside(models[0], default)) if default and meter and meter.capped else nullcontext()
    if any(lm.price and any(lm.price) for lm in models):
        for name in dict.fromkeys(lm.name for lm in models if lm.price is None):
            logger.warning("The cost leaves out %s, whose price is unknown. Pass --price %s=IN,OUT.", name, name)
    with context.using(in_job=True, prices=models[0].prices), reserving:
        journals = {lm.journal for lm in models}
        finished = False
        try:
            yield
            finished = True
        except (BadReplyError, UnreachedError):
            finished = True
            raise
        finally:
            for journal in filter(None, journals) if finished else ():
                journal.job_done()


def names_provider(name: str) -> bool:
    """Whether DSPy knows where to send this name, unlike `Qwen/Qwen3-8B` or `llama3.2`."""
    return "/" in name.strip("/") and route(dspy.LM(name)) is not None


def _local(name: str, cache: bool, prices: Mapping[str, Price]) -> MeteredLM:
    from redraft.models.local import engine_for  # llama.cpp is loaded only for those who use it.

    engine = engine_for(name.removeprefix("local:"))
    lm = dspy.LM("local", engine=engine, temperature=0.0, max_tokens=LOCAL_REPLY_TOKENS)
    return MeteredLM(lm, name=name, source=engine.fingerprint, cacheable=cache, price=(0, 0), prices=prices)


def _remote(name: str, api_base: str | None) -> dspy.LM:
    options: dict[str, Any] = {"timeout": TIMEOUT_SECONDS}
    if api_base:
        address = urlsplit(api_base)
        if address.scheme not in ("http", "https") or not address.netloc:
            raise InputError("--api-base must be a URL such as http://localhost:8000/v1")
        if "@" in address.netloc:
            raise InputError("--api-base can't hold a user name or a password. Put the key in REDRAFT_API_KEY.")
        options["api_base"] = api_base.rstrip("/")
        if key := os.environ.get("REDRAFT_API_KEY"):
            options["api_key"] = key
        if not names_provider(name):
            name = f"hosted_vllm/{name}"  # This route speaks chat completions and needs no key.
        elif name.startswith("openai/"):
            # DSPy would post to /v1/responses, which few other servers have, and insist on a key.
            options = {"model_type": "chat", "api_key": os.environ.get("OPENAI_API_KEY", "none"), **options}
    try:
        lm = dspy.LM(name, **options)
    except ValueError as error:
        raise InputError(f"--model: {error}") from None
    if route(lm) is None and not importlib.util.find_spec("litellm"):
        provider, _, model = name.partition("/")
        if provider in LITELLM_PROVIDERS or price_list(provider, model).data:
            raise InputError(f"DSPy reaches {provider} models through litellm. Run: pip install 'dspy[litellm]'")
        raise InputError(
            f"unknown model {name!r}. Write provider/model (openai/gpt-5.4-mini) or local:<hub repo, folder or .gguf>, "
            "or add --api-base URL for a server of your own. Some providers need: pip install 'dspy[litellm]'"
        )
    # Set afterwards, because DSPy's constructor refuses both for every gpt-5 model, even with reasoning off.
    known = Provider(lm)
    if not known.keeps_default_temperature:
        lm.kwargs["temperature"] = 0.0
    if not known.is_openai_reasoning_model:
        lm.kwargs["max_tokens" if "max_tokens" in lm.kwargs else "max_completion_tokens"] = REMOTE_REPLY_TOKENS
    return lm


def _wrap(lm: dspy.BaseLM, name: str, cache: bool, prices: Mapping[str, Price]) -> MeteredLM:
    if not isinstance(lm.engine, str):
        # Nothing identifies what a custom engine runs, so its replies are never journaled.
        return MeteredLM(lm, name=name, source=lambda: f"{name} {id(lm.engine)}", prices=prices)
    provider = name.partition("/")[0].upper()
    endpoints = [lm.kwargs.get(key) for key in ("api_base", "base_url")]
    endpoints += [os.environ.get(f"{provider}_{suffix}") for suffix in ("API_BASE", "BASE_URL", "ENDPOINT")]
    source = digest([lm.model, endpoints])
    metered = MeteredLM(lm, name=name, source=lambda: source, cacheable=cache, prices=prices)
    if warning := metered.provider.retirement_warning:
        _warn_once(warning)
    return metered


@functools.cache
def _warn_once(message: str) -> None:
    logger.warning(message)


def _pickled(lm: MeteredLM) -> tuple[Any, ...]:
    """For DSPy's `save_program`: the model's name, address and settings, without its credentials or its journal."""
    own = None if lm.by_name else lm.inner.copy(**{key: None for key in CREDENTIALS if key in lm.inner.kwargs})
    arguments = own, lm.name, lm.api_base, lm.cacheable, lm.prices, lm.own_journal is not None
    return _unpickled, arguments, {"kwargs": lm.kwargs}


def _unpickled(
    own: dspy.BaseLM | None, name: str, api_base: str | None, cache: bool, price: Prices, connected: bool = True
) -> MeteredLM:
    wrap = connect if connected else as_metered
    return wrap(name if own is None else own.copy(cache=cache), api_base=api_base, cache=cache, price=price)


copyreg.pickle(MeteredLM, _pickled)
