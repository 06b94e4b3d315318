"""Convert a Llama-architecture safetensors checkpoint to GGUF, with numpy alone."""

import json
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from redraft.core.errors import InputError

Quant = gguf.GGMLQuantizationType
Weights = NDArray[np.float32]

# Below this many parameters, four-bit weights cost much quality and save little time.
FOUR_BIT_FROM = 1_000_000_000
_USE_A_GGUF = "Name a GGUF file instead: --model local:path/to/model.gguf"


def convert(folder: Path, out: Path) -> None:
    """Write the checkpoint in `folder` to `out`."""
    require_convertible(folder)
    with _reading(folder):
        config = json.loads((folder / "config.json").read_text("utf-8"))
        writer = gguf.GGUFWriter(out, "llama")
        _add_shape(writer, config)
        _add_vocabulary(writer, folder, config)
        _add_tensors(writer, folder, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def require_convertible(folder: Path, advice: str = _USE_A_GGUF) -> None:
    """Reads no weights, so it can come before their download."""
    with _reading(folder):
        config = json.loads((folder / "config.json").read_text("utf-8"))
        if config.get("model_type") != "llama" or config.get("rope_scaling"):
            raise InputError(
                f"{folder}: only plain Llama-architecture checkpoints can be converted, "
                f"and this one is {config.get('model_type')!r}. {advice}"
            )
        tokenizer = json.loads((folder / "tokenizer.json").read_text("utf-8"))
        splitters = [step["type"] for step in (tokenizer["pre_tokenizer"] or {}).get("pretokenizers", [])]
    if splitters != ["Digits", "ByteLevel"]:
        # Another tokenizer would convert without complaint and then answer with nonsense.
        raise InputError(f"{folder}: only SmolLM-family tokenizers can be converted. {advice}")


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, KeyError, ValueError, struct.error) as error:
        raise InputError(f"{folder}: the checkpoint is incomplete or corrupt ({error}). Download it again.") from error


def _add_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    heads = config["num_attention_heads"]
    rope = config.get("rope_parameters") or config
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config.get("num_key_value_heads", heads))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(rope.get("rope_theta", 10000.0))
    writer.add_rope_dimension_count(config["hidden_size"] // heads)
    writer.add_vocab_size(config["vocab_size"])


def _add_vocabulary(writer: gguf.GGUFWriter, folder: Path, config: dict[str, Any]) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_text("utf-8"))
    names = {index: token for token, index in tokenizer["model"]["vocab"].items()}
    control = {token["id"]: token["content"] for token in tokenizer["added_tokens"]}
    names |= control
    ids = range(config["vocab_size"])
    merges = tokenizer["model"]["merges"]
    settings = json.loads((folder / "tokenizer_config.json").read_text("utf-8"))
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([names.get(index, f"[PAD{index}]") for index in ids])
    writer.add_token_types([gguf.TokenType.CONTROL if i in control else gguf.TokenType.NORMAL for i in ids])
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(settings.get("chat_template") or (folder / "chat_template.jinja").read_text("utf-8"))


def _add_tensors(writer: gguf.GGUFWriter, folder: Path, config: dict[str, Any]) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = config["num_attention_heads"]
    files = sorted(folder.glob("*.safetensors"))
    if not files:
        raise FileNotFoundError("no .safetensors file")
    large = sum(file.stat().st_size for file in files) / 2 >= FOUR_BIT_FROM
    for name, weights in (pair for file in files for pair in _read_safetensors(file)):
        if name.endswith("q_proj.weight"):
            weights = _interleave_rotary(weights, heads)
        elif name.endswith("k_proj.weight"):
            weights = _interleave_rotary(weights, config.get("num_key_value_heads", heads))
        target = names.get_name(name, try_suffixes=(".weight",))
        if target is None:
            raise ValueError(f"unknown tensor {name}")
        if weights.ndim == 1:
            writer.add_tensor(target, weights)
        else:
            quant = Quant.Q4_0 if large and target.startswith("blk.") else Quant.Q8_0
            writer.add_tensor(target, gguf.quants.quantize(weights, quant), raw_dtype=quant)


def _read_safetensors(file: Path) -> Iterator[tuple[str, Weights]]:
    # The safetensors package can't hand bfloat16 to numpy.
    with file.open("rb") as stream:
        (header_size,) = struct.unpack("<Q", stream.read(8))
        if header_size > file.stat().st_size:
            raise ValueError(f"{file.name} has no valid header")
        header = json.loads(stream.read(header_size))
        header.pop("__metadata__", None)
        for name, entry in header.items():
            start, end = entry["data_offsets"]
            stream.seek(8 + header_size + start)
            raw = stream.read(end - start)
            if entry["dtype"] == "BF16":
                values = (np.frombuffer(raw, "<u2").astype(np.uint32) << 16).view(np.float32)
            else:
                values = np.frombuffer(raw, {"F16": "<f2", "F32": "<f4"}[entry["dtype"]]).astype(np.float32)
            yield name, values.reshape(entry["shape"])


def _interleave_rotary(weights: Weights, heads: int) -> Weights:
    """Transformers rotates the two halves of a head; llama.cpp rotates neighbouring pairs."""
    halves = weights.reshape(heads, 2, weights.shape[0] // heads // 2, -1)
    return halves.swapaxes(1, 2).reshape(weights.shape)
