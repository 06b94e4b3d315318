"""A variant as an MLflow logged model: JSON, the task's own code, and a loader's name. Nothing is pickled.

It lists no requirements, since an installer would look for redraft in a public index.
"""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

from filelock import FileLock

from redraft.core.errors import InputError
from redraft.core.files import home
from redraft.evaluation.heldout import HeldOut
from redraft.tasks.code import neighbours
from redraft.tasks.task import built_in_folder
from redraft.tracking.metrics import scores
from redraft.tracking.store import VARIANT_FILE, experiment_id, found, log_values, reaching, safe_name
from redraft.variants import results
from redraft.variants.provenance import locate
from redraft.variants.variant import Variant

RESULT_FILE = "result.json"
VARIANT_TAG, MODEL_TAG = "redraft.variant", "redraft.model"


def log_model(
    mlflow: Any,
    variant: Variant,
    result: results.Result | None,
    run_id: str | None = None,
    params: dict[str, Any] | None = None,
    held_out: HeldOut | None = None,
) -> str:
    from mlflow.entities import Dataset, DatasetInput, LoggedModelInput

    model = mlflow.create_logged_model(
        experiment_id(mlflow, variant.task.name),
        name=safe_name(variant.name),
        source_run_id=run_id,
        tags={VARIANT_TAG: variant.id, **({"mlflow.note.content": held_out.verdict} if held_out else {})},
        params={key: str(value) for key, value in (params or {"method": variant.method}).items()},
        model_type="redraft",
    )
    with tempfile.TemporaryDirectory() as folder:
        _write_bundle(Path(folder).resolve(), variant, result, model.model_id)
        mlflow.log_model_artifacts(model.model_id, folder)
    mlflow.finalize_logged_model(model.model_id, "READY")
    if run_id and held_out:
        # As the run's output, the model would keep the run off the page where runs are compared row by row.
        rows = Dataset(f"{variant.task.name} test rows", (params or {})["test_hash"], "code", '{"tags": {}}')
        with FileLock(home() / "mlflow.lock"):  # Two runs that add the same rows at once collide in the store.
            mlflow.log_inputs(run_id, [DatasetInput(rows)], [LoggedModelInput(model.model_id)])
        gain = held_out.gain
        figures = {**scores(held_out.tuned), "gain_over_draft": gain.mean, "rows": gain.n} if gain.n else {}
        metrics = {f"test_{name}": value for name, value in figures.items()}
        log_values(mlflow, run_id, {}, metrics, {MODEL_TAG: model.model_id}, (model.model_id, rows.name, rows.digest))
    return str(model.model_id)


def model_of(mlflow: Any, variant: Variant) -> Any:
    """The variant's latest logged model, or `None`."""
    wanted = f"tags.`{VARIANT_TAG}` = '{variant.id}'"
    models = mlflow.search_logged_models([experiment_id(mlflow, variant.task.name)], wanted)
    return next((model for model in models if model.status == "READY"), None)


def fetch(reference: str) -> Variant:
    """The variant of `name@alias` or of a compile's run. Its test result joins the stored ones."""
    with reaching() as mlflow:
        name, at, alias = reference.rpartition("@")
        if at:
            version = found(lambda: mlflow.get_model_version_by_alias(name, alias))
            model_id = version.tags.get(MODEL_TAG) if version else None
        else:
            run = found(lambda: mlflow.get_run(reference))
            model_id = run.data.tags.get(MODEL_TAG) if run else None
        if not model_id:
            where = "`redraft promote` sets an alias" if at else "it is in a compile's run, not in its children"
            raise InputError(f"MLflow has no variant at {reference}: {where}. Check MLFLOW_TRACKING_URI too.")
        return download(mlflow, model_id)


def download(mlflow: Any, model_id: str) -> Variant:
    from mlflow.artifacts import download_artifacts

    folder = home("fetched") / safe_name(model_id)
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=home("fetched")) as scratch:
            location = mlflow.get_logged_model(model_id).artifact_location
            bundle = Path(download_artifacts(location, dst_path=f"{scratch}/bundle", tracking_uri=mlflow.tracking_uri))
            if not folder.exists():
                bundle.rename(folder)
    variant = Variant.load(folder / VARIANT_FILE)
    if (folder / RESULT_FILE).exists():
        result = results.read(folder / RESULT_FILE)
        if result and result.variant == variant.id and all(r.exam != result.exam for r in results.stored(variant.id)):
            results.store(result)
    return variant


def _write_bundle(folder: Path, variant: Variant, result: results.Result | None, model_id: str) -> None:
    """The task's code goes along, and its rows don't."""
    code, files = {use.code_file for use in variant.task.code_uses}, dict(variant.files)
    for number, (name, file) in enumerate(variant.files.items(), 1):
        if Path(file.path).is_relative_to(built_in_folder()):
            continue
        place = folder / "task" / str(number) / Path(file.path).name
        files[name] = file.but(path=str(place))
        source, intact = locate(variant, name)
        if name in code and intact:
            for original in (source, *neighbours(source)):
                copy = place.parent / original.relative_to(source.parent)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(original, copy)
    variant.but(files=files).save(folder / VARIANT_FILE)
    if result:
        (folder / RESULT_FILE).write_text(result.model_dump_json(), "utf-8")
    columns = [{"name": name, "type": "any", "required": True} for name in variant.task.inputs]
    outputs = [{"name": "output", "type": "any"}, {"name": "stop_reason", "type": "string"}]
    description = {
        "model_id": model_id,
        "flavors": {"python_function": {"loader_module": "redraft.tracking.serving", "data": VARIANT_FILE}},
        "signature": {"inputs": json.dumps(columns), "outputs": json.dumps(outputs)},
    }
    (folder / "MLmodel").write_text(json.dumps(description, indent=2), "utf-8")  # JSON is YAML.
