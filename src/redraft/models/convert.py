"""Convert a SmolLM2 or SmolLM3 checkpoint from safetensors to GGUF, with numpy alone.

The file's hash names the model in every journal, so the bytes written for a checkpoint must never change.
"""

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
# SmolLM3 is Llama with no rotary positions in every fourth layer. llama.cpp takes no other interval.
ARCHITECTURES = ("llama", "smollm3")
NO_ROPE_INTERVAL = 4
_LLAMA_3_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# llama.cpp's name for each way of splitting text before the merges.
PRE_TOKENIZERS = {("Digits", "ByteLevel"): "smollm", (_LLAMA_3_SPLIT, "ByteLevel"): "llama-bpe"}
USE_A_GGUF = "Name a GGUF file instead: --model local:path/to/model.gguf"


def convert(folder: Path, out: Path) -> None:
    """Write the checkpoint in `folder` to `out`."""
    require_convertible(folder)
    with _reading(folder):
        config = _json(folder / "config.json")
        writer = gguf.GGUFWriter(out, config["model_type"])
        _add_shape(writer, config)
        _add_vocabulary(writer, folder, config)
        _add_tensors(writer, folder, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def require_convertible(folder: Path, advice: str = USE_A_GGUF) -> None:
    """Reads no weights, so it can come before their download."""
    with _reading(folder):
        config = _json(folder / "config.json")
        if not _is_plain(config):
            raise InputError(
                f"{folder}: only Llama and SmolLM3 checkpoints with plain attention and positions can be converted. "
                f"This one is of the type {config.get('model_type')!r}. {advice}"
            )
        if _pre_tokenizer(_json(folder / "tokenizer.json")) is None:
            # Another tokenizer would convert without complaint and then answer with nonsense.
            raise InputError(f"{folder}: only SmolLM-family tokenizers can be converted. {advice}")


def read_chat_template(folder: Path, advice: str = USE_A_GGUF) -> str:
    file = folder / "chat_template.jinja"
    with _reading(folder):
        template: str | None = _json(folder / "tokenizer_config.json").get("chat_template")
    if not template and not file.exists():
        raise InputError(f"{folder} has no chat template, so it is no instruction-tuned model. {advice}")
    return template or file.read_text("utf-8")


def _is_plain(config: dict[str, Any]) -> bool:
    """Whether `_add_shape` says all that llama.cpp needs to know of this architecture."""
    if config.get("model_type") not in ARCHITECTURES or config.get("rope_scaling") or config.get("use_sliding_window"):
        return False
    if (config.get("rope_parameters") or {}).get("rope_type", "default") != "default":
        return False
    uses_rope = config.get("no_rope_layers") or []
    return all(bool(used) == bool(layer % NO_ROPE_INTERVAL) for layer, used in enumerate(uses_rope, 1))


def _pre_tokenizer(tokenizer: dict[str, Any]) -> str | None:
    steps = (tokenizer["pre_tokenizer"] or {}).get("pretokenizers", [])
    return PRE_TOKENIZERS.get(tuple(step.get("pattern", {}).get("Regex", step["type"]) for step in steps))


def _json(file: Path) -> Any:
    return json.loads(file.read_text("utf-8"))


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
    tokenizer = _json(folder / "tokenizer.json")
    names = {index: token for token, index in tokenizer["model"]["vocab"].items()}
    kinds = {}
    for token in tokenizer["added_tokens"]:
        names[token["id"]] = token["content"]
        # llama.cpp leaves control tokens out of a reply, and `<code>` or `</think>` must stay in it.
        kinds[token["id"]] = gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED
    ids = range(config["vocab_size"])
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(str(_pre_tokenizer(tokenizer)))
    writer.add_token_list([names.get(index, f"[PAD{index}]") for index in ids])
    writer.add_token_types([kinds.get(index, gguf.TokenType.NORMAL) for index in ids])
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(read_chat_template(folder))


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
