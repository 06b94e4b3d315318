"""Self-Refine for DSPy, with a critic tuned on the critiques that measurably helped."""

import importlib
import os
from typing import TYPE_CHECKING, Any

# DSPy and MLflow call home unless told not to. A value that the user has set stands.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_MODEL_CATALOG_URI", "")
os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from redraft.core.critique import Critique as Critique
    from redraft.core.errors import InputError as InputError
    from redraft.core.errors import RedraftError as RedraftError
    from redraft.core.finding import Finding as Finding
    from redraft.core.score import Score as Score
    from redraft.core.trajectory import Trajectory as Trajectory
    from redraft.core.usage import Budget as Budget
    from redraft.evaluation.report import Report as Report
    from redraft.jobs.align import align as align
    from redraft.jobs.audit import audit as audit
    from redraft.jobs.compare import compare as compare
    from redraft.jobs.compare import history as history
    from redraft.jobs.compile import compile as compile
    from redraft.jobs.evaluate import evaluate as evaluate
    from redraft.jobs.feedback import feedback as feedback
    from redraft.jobs.promote import promote as promote
    from redraft.jobs.promote import roll_back as roll_back
    from redraft.jobs.targets import load as load
    from redraft.jobs.targets import predict_fn as predict_fn
    from redraft.jobs.train import train as train
    from redraft.models.cluster import cluster as cluster
    from redraft.models.connect import connect as connect
    from redraft.optimizers.critique import CritiqueOptimizer as CritiqueOptimizer
    from redraft.programs.self_refine import SelfRefine as SelfRefine
    from redraft.programs.steps.critics import Critic as Critic
    from redraft.programs.steps.similarity import embedding_similarity as embedding_similarity
    from redraft.programs.steps.writers import Drafter as Drafter
    from redraft.programs.steps.writers import Refiner as Refiner
    from redraft.tasks.task import Task as Task
    from redraft.variants.variant import Variant as Variant

# Each name is imported at first use: `redraft --help`, and a task's own code, need not wait for DSPy.
_HOMES = {
    "Budget": "core.usage",
    "Critic": "programs.steps.critics",
    "Critique": "core.critique",
    "CritiqueOptimizer": "optimizers.critique",
    "Drafter": "programs.steps.writers",
    "Finding": "core.finding",
    "InputError": "core.errors",
    "RedraftError": "core.errors",
    "Refiner": "programs.steps.writers",
    "Report": "evaluation.report",
    "Score": "core.score",
    "SelfRefine": "programs.self_refine",
    "Task": "tasks.task",
    "Trajectory": "core.trajectory",
    "Variant": "variants.variant",
    "align": "jobs.align",
    "audit": "jobs.audit",
    "cluster": "models.cluster",
    "compare": "jobs.compare",
    "compile": "jobs.compile",
    "connect": "models.connect",
    "embedding_similarity": "programs.steps.similarity",
    "evaluate": "jobs.evaluate",
    "feedback": "jobs.feedback",
    "history": "jobs.compare",
    "load": "jobs.targets",
    "predict_fn": "jobs.targets",
    "promote": "jobs.promote",
    "roll_back": "jobs.promote",
    "train": "jobs.train",
}

if not TYPE_CHECKING:
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'redraft' has no attribute {name!r}")
        return getattr(importlib.import_module(f"redraft.{_HOMES[name]}"), name)
