"""Each step's messages in MLflow's prompt registry, as TASK.STEP."""

from functools import partial
from typing import Any

from filelock import FileLock

from redraft.core.files import digest, home
from redraft.core.text import counted
from redraft.tracking.store import found, safe_name
from redraft.variants.prompts import describe
from redraft.variants.variant import Variant

HASH_TAG = "redraft.hash"
# Without it, the experiment's own page lists no prompt.
EXPERIMENTS_TAG = "_mlflow_experiment_ids"


def register_prompts(mlflow: Any, variant: Variant, experiment: str, run_id: str, model_id: str) -> None:
    """MLflow would make a new version of the same text, so a known one is looked for first."""
    for step, prompt in describe(variant, "{{%s}}")["steps"].items():
        name, messages = f"{safe_name(variant.task.name)}.{step}", prompt["messages"]
        text_hash = digest(messages)[:16]
        note = f"{counted(len(prompt['examples']), 'example')}, first used by {variant.name}"
        # Not `register_prompt`, which tags the prompt from a thread of its own that races with any other write.
        with FileLock(home() / "mlflow.lock"):
            if found(partial(mlflow.get_prompt, name)) is None:
                mlflow.create_prompt(name, tags={EXPERIMENTS_TAG: f",{experiment},"})
            version = _version_with(mlflow, name, text_hash) or mlflow.create_prompt_version(
                name, messages, note, {HASH_TAG: text_hash}
            )
        mlflow.link_prompt_version_to_run(run_id, version)
        mlflow.link_prompt_version_to_model(name, str(version.version), model_id)


def _version_with(mlflow: Any, name: str, text_hash: str) -> Any:
    versions = mlflow.search_prompt_versions(name)
    return next((version for version in versions if version.tags.get(HASH_TAG) == text_hash), None)
