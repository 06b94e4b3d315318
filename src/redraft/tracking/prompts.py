"""Each step's messages in MLflow's prompt registry, as TASK.STEP."""

import re
from functools import partial
from typing import Any

from redraft.core.files import digest
from redraft.core.text import counted
from redraft.tracking.experiments import is_databricks
from redraft.tracking.store import every_page, found, store_lock, unless_refused
from redraft.variants.prompts import describe, one_request
from redraft.variants.variant import Variant

HASH_TAG = "redraft.hash"
# Without it, the experiment's own page lists no prompt.
EXPERIMENTS_TAG = "_mlflow_experiment_ids"
# Stands on both sides of a field's name, so that the user's own braces can be told from ours.
MARK = "\U0010fffd"
# What Jinja would not copy as it is: the start of a tag, a brace before one of ours, and a carriage return.
_SPECIAL = re.compile(r"\{+[{%#]|\{\Z|\r")


def register_prompts(mlflow: Any, variant: Variant, experiment: str, run_id: str, model_id: str) -> None:
    """MLflow would make a new version of the same text, so a known one is looked for first."""
    if is_databricks(mlflow.tracking_uri):
        return  # A prompt there lives in a Unity Catalog schema, and a compile is given none.
    for step, prompt in describe(variant, f"{MARK}%s{MARK}")["steps"].items():
        name, messages = f"{_ascii(variant.task.name)}.{_ascii(step)}", as_template(one_request(prompt))
        text_hash = digest(messages)[:16]
        note = f"{counted(len(prompt['examples']), 'example')}, first used by {variant.name}"
        with unless_refused(f"the prompt {name}"):
            # Not `register_prompt`, which tags the prompt from a thread of its own that races with any other write.
            with store_lock():
                _list_in(mlflow, name, experiment)
                version = _version_with(mlflow, name, text_hash) or mlflow.create_prompt_version(
                    name, messages, note, {HASH_TAG: text_hash}
                )
            mlflow.link_prompt_version_to_run(run_id, version)
            mlflow.link_prompt_version_to_model(name, str(version.version), model_id)


def as_template(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Messages that MLflow formats to what is sent. Its plain templates have no escape, and its Jinja ones do."""
    pieces = [message["content"].split(MARK) for message in messages]
    jinja = any("{{" in text or "{%" in text for parts in pieces for text in parts[::2])

    def content(parts: list[str]) -> str:
        if not jinja:
            return "".join(f"{{{{{part}}}}}" if n % 2 else part for n, part in enumerate(parts))
        text = "".join(
            "{{%s}}" % re.sub(r"\W|^(?=\d)", "_", part) if n % 2 else _SPECIAL.sub(_escaped, part)  # noqa: UP031
            for n, part in enumerate(parts)
        )
        return f"{text}\n" if text.endswith("\n") else text  # Jinja drops one line end.

    return [{**message, "content": content(parts)} for message, parts in zip(messages, pieces, strict=True)]


def _escaped(special: re.Match[str]) -> str:
    return '{{ "\\r" }}' if special[0] == "\r" else f"{{% raw %}}{special[0]}{{% endraw %}}"


def _ascii(name: str) -> str:
    """A prompt's name is ASCII. A hash keeps names in other scripts apart."""
    plain = re.sub(r"[^A-Za-z0-9_-]+", "-", name)
    return plain if name.isascii() else f"{plain.strip('-')}-{digest(name)[:8]}".lstrip("-")


def _list_in(mlflow: Any, name: str, experiment: str) -> None:
    prompt = found(partial(mlflow.get_prompt, name))
    if prompt is None:
        mlflow.create_prompt(name, tags={EXPERIMENTS_TAG: f",{experiment},"})
    elif f",{experiment}," not in (listed := prompt.tags.get(EXPERIMENTS_TAG, ",")):
        mlflow.set_prompt_tag(name, EXPERIMENTS_TAG, f"{listed}{experiment},")


def _version_with(mlflow: Any, name: str, text_hash: str) -> Any:
    versions = every_page(partial(mlflow.search_prompt_versions, name))
    return next((version for version in versions if version.tags.get(HASH_TAG) == text_hash), None)
