"""LoRA training with TRL and PEFT: supervised, or DPO if the rows are preference pairs."""

import math
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import datasets
import huggingface_hub
import peft
import torch
import transformers
import trl
from safetensors import SafetensorError

from redraft.core.errors import InputError, RedraftError
from redraft.core.value import Row
from redraft.models.weights import SMALL_FILES
from redraft.optimizers.training.hyperparameters import Lora

RANK = 16
ROWS_PER_STEP = 4
STEPS_PER_CHECKPOINT = 5
BETA = 0.1
CHECKPOINTS = "checkpoints"

# TRL sends telemetry through the hub's client, which may have been imported before redraft turned that off.
if os.environ.get("HF_HUB_DISABLE_TELEMETRY") == "1":
    huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True


class _Watcher(transformers.TrainerCallback):
    def __init__(self, on_step: Callable[[int, int], None]) -> None:
        self.on_step = on_step

    def on_log(self, args: Any, state: Any, control: Any, logs: Row, **_: Any) -> None:
        if not math.isfinite(float(logs.get("loss", 0.0))):
            raise InputError("the loss is no longer a number. Lower --learning-rate; the collected rows are kept.")
        self.on_step(state.global_step, state.max_steps)


def fit(
    base: Path, earlier: Sequence[Path], rows: list[Row], lora: Lora, work: Path, on_step: Callable[[int, int], None]
) -> list[float]:
    """Train `work/adapter`, and return each step's loss. DPO's reference is the base with the `earlier` adapters."""
    pairs, gpu = "rejected" in rows[0], torch.cuda.is_available() or torch.backends.mps.is_available()
    bf16 = torch.cuda.is_available() and torch.cuda.is_bf16_supported()
    # On a CPU, padding costs as much as text.
    at_once = ROWS_PER_STEP if gpu else 1
    settings = {
        "output_dir": str(work / CHECKPOINTS),
        "num_train_epochs": lora.epochs,
        "learning_rate": lora.learning_rate,
        "seed": lora.seed,
        "per_device_train_batch_size": at_once,
        "gradient_accumulation_steps": ROWS_PER_STEP // at_once,
        "max_length": None,
        "use_cpu": not gpu,
        "bf16": bf16,
        "activation_checkpointing": gpu,
        "save_steps": STEPS_PER_CHECKPOINT,
        "save_total_limit": 2,
        "logging_steps": 1,
        "logging_nan_inf_filter": False,
        "report_to": [],
        "disable_tqdm": True,
    }
    with _quietly():
        transformers.set_seed(lora.seed)
        trainer = (trl.DPOTrainer if pairs else trl.SFTTrainer)(
            model=_load(base, earlier, torch.bfloat16 if bf16 else torch.float32),
            args=trl.DPOConfig(**settings, beta=BETA, precompute_ref_log_probs=lora.epochs > 1)
            if pairs
            else trl.SFTConfig(**settings),
            train_dataset=datasets.Dataset.from_list(rows),
            processing_class=transformers.AutoTokenizer.from_pretrained(base),
            peft_config=peft.LoraConfig(
                r=RANK, lora_alpha=2 * RANK, target_modules="all-linear", task_type="CAUSAL_LM"
            ),
            callbacks=[_Watcher(on_step)],
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train(resume_from_checkpoint=_latest_checkpoint(work / CHECKPOINTS))
        trainer.model.save_pretrained(work / "adapter")
    return [float(entry["loss"]) for entry in trainer.state.log_history if "loss" in entry]


def merge(base: Path, adapters: Sequence[Path], out: Path) -> None:
    """Merge the adapters into the base, and save it in float16. bfloat16 would round away much of an adapter."""
    with _quietly():
        _load(base, adapters, torch.float32).half().save_pretrained(out)
    for name in SMALL_FILES:
        if (base / name).exists():
            shutil.copyfile(base / name, out / name)


def _load(base: Path, adapters: Sequence[Path], dtype: Any) -> Any:
    model = transformers.AutoModelForCausalLM.from_pretrained(base, dtype=dtype)
    for adapter in adapters:
        model = peft.PeftModel.from_pretrained(model, adapter, torch_device="cpu").merge_and_unload()
    return model


def _latest_checkpoint(folder: Path) -> str | None:
    """Return the latest complete checkpoint. The trainer's state is written last, so it marks a complete one."""
    whole = [state.parent for state in folder.glob("checkpoint-*/trainer_state.json") if state.stat().st_size]
    return str(max(whole, key=lambda path: int(path.name.rpartition("-")[2]))) if whole else None


@contextmanager
def _quietly() -> Iterator[None]:
    """Hide the libraries' progress bars, and raise their failures as a `RedraftError`."""
    datasets.disable_progress_bars()
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    try:
        yield
    except (MemoryError, OSError, RuntimeError, SafetensorError) as error:
        raise RedraftError(
            f"training failed: {str(error).partition(chr(10))[0] or 'out of memory'}. "
            "The collected rows and the last checkpoint are kept, and the same command resumes."
        ) from error
