"""The model that is being trained: its checkpoint, its adapters, and their conversion for the local engine."""

import importlib.util
import json
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from redraft.core.errors import InputError
from redraft.core.files import digest, file_digest, home, write_text
from redraft.models import weights
from redraft.models.connect import connect
from redraft.models.convert import convert
from redraft.models.metered import MeteredLM
from redraft.optimizers.training.hyperparameters import Lora
from redraft.optimizers.training.rows import TrainingRow

EXTRA = ("torch", "trl", "peft")
# In multiples of the checkpoint's size: a merged copy, and a converted copy for each of up to three stages.
DISK_NEEDED = 3
ELSEWHERE = "Or pass --collect-only, and `redraft export` the rows to train elsewhere."


class Learned(NamedTuple):
    """A trained model. The file `weights` is the base model with the `adapters` merged into it, in order."""

    model: MeteredLM
    weights: Path
    adapters: tuple[Path, ...]
    losses: list[float]


class Student:
    """The model to train. Its requirements are checked first, so that no rows are collected in vain."""

    def __init__(self, base: MeteredLM, kind: str, folder: Path) -> None:
        if not all(map(importlib.util.find_spec, EXTRA)):
            raise InputError(
                f'training needs the train extra. In redraft\'s folder, run: pip install ".[train]"\n{ELSEWHERE}'
            )
        name = base.name.removeprefix("local:")
        if name == base.name or name.endswith(".gguf"):
            raise InputError(
                f"{base.name} can't be trained here. Pass --model local:<hub repo or checkpoint folder>, "
                f"and this one as --teacher. {ELSEWHERE}"
            )
        self._checkpoint = weights.checkpoint(name, advice=ELSEWHERE)
        self._kind, self._folder, self._cache = kind, folder, base.cacheable
        self._earlier_weights = set(folder.glob("*.gguf"))
        needed = DISK_NEEDED * sum(file.stat().st_size for file in self._checkpoint.glob("*.safetensors"))
        for place in (folder if folder.exists() else folder.parent, home()):
            if (free := shutil.disk_usage(place).free) < needed:
                raise InputError(
                    f"training needs {needed / 1e9:.1f} GB of disk, and {place} has {free / 1e9:.1f} GB free. "
                    "Free some, or move --out and REDRAFT_HOME."
                )

    def learn(
        self, rows: Sequence[TrainingRow], lora: Lora, start: Learned | None, on_step: Callable[[int, int], None]
    ) -> Learned:
        """Train on the rows. Work is stored under a hash of the inputs, so only an identical training resumes it."""
        examples, earlier = [row.for_trl() for row in rows], start.adapters if start else ()
        work = home("training", digest([weights.version(str(self._checkpoint)), earlier, examples, lora])[:16])
        adapters, losses, note = (*earlier, work / "adapter"), work / "losses.json", work / "sha256"
        with FileLock(work / "lock"):
            if not losses.exists():
                from redraft.optimizers.training import lora as trainer

                write_text(losses, json.dumps(trainer.fit(self._checkpoint, earlier, examples, lora, work, on_step)))
                shutil.rmtree(work / trainer.CHECKPOINTS, ignore_errors=True)
            if not (note.exists() and self._file(note.read_text("utf-8")).exists()):
                write_text(note, self._write_weights(adapters, work))
        path = self._file(note.read_text("utf-8"))
        weights.adopt(path)
        model = connect(f"local:{path.name}", cache=self._cache)
        return Learned(model, path, adapters, json.loads(losses.read_text("utf-8")))

    def keep(self, kept: Learned, others: Sequence[Learned]) -> None:
        """Remove this run's other weights from the folder, and add the kept ones' adapters for use with PEFT."""
        for other in others:
            if other.weights not in (kept.weights, *self._earlier_weights):
                other.weights.unlink(missing_ok=True)
        for number, adapter in enumerate(kept.adapters, 1):
            shutil.copytree(
                adapter,
                self._folder / f"{kept.weights.stem}-adapter-{number}",
                copy_function=shutil.copyfile,
                dirs_exist_ok=True,
            )

    def _write_weights(self, adapters: Sequence[Path], work: Path) -> str:
        from redraft.optimizers.training.lora import merge

        merged = work / "merged"
        try:
            merge(self._checkpoint, adapters, merged)
            with tempfile.TemporaryDirectory(dir=self._folder, prefix=".") as scratch:
                convert(merged, file := Path(scratch) / "model.gguf")
                sha256 = file_digest(file)
                file.replace(self._file(sha256))
        finally:
            shutil.rmtree(merged, ignore_errors=True)
        return sha256

    def _file(self, sha256: str) -> Path:
        return self._folder / weights.trained_name(self._kind, sha256)
