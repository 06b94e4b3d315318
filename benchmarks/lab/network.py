"""SmolLM3's forward pass for many sequences at once, on a CPU, with 8-bit weights and activations.

All sequences' new tokens go through each linear layer as one matrix. Sequences with the same instructions and
examples attend to one shared copy of that prefix's keys and values.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import scipy.linalg
import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.functional import rms_norm, silu

# Each block of this many channels is rotated before it is rounded, which spreads outliers over the block (QuaRot,
# arXiv 2404.00456). Weights are rotated alike, so the product is unchanged.
BLOCK = 128
ROTATION = torch.tensor(scipy.linalg.hadamard(BLOCK), dtype=torch.bfloat16)
attend = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu


@dataclass(eq=False)
class Cache:
    """The keys and values of the tokens that follow `prefix`, as [layer, key or value, head, position, channel]."""

    states: Tensor
    prefix: "Cache | None" = None
    length: int = 0

    @property
    def next_position(self) -> int:
        return self.length + (self.prefix.length if self.prefix else 0)

    def rest(self, start: int) -> "Cache":
        """Return a view that is filled from `start` on. The tokens before are its prefix, as that is faster."""
        return Cache(self.states[..., start:, :], Cache(self.states[..., :start, :], length=start) if start else None)


class Linear:
    """A linear layer with one scale for each output channel and one for each token."""

    def __init__(self, *weights: Tensor) -> None:
        weight = torch.cat(weights)
        rotated = (weight.view(-1, BLOCK) @ ROTATION).view(weight.shape).float()
        scale = rotated.abs().amax(1) / 127
        self.packed = torch.ops.onednn.qlinear_prepack(rotated.div_(scale[:, None]).round_().to(torch.int8), None)
        self.scale, self.zero = scale / BLOCK, torch.zeros(len(scale), dtype=torch.long)

    def __call__(self, x: Tensor) -> Tensor:
        x = (x.bfloat16().reshape(-1, BLOCK) @ ROTATION).view(x.shape).float()
        scale = x.abs().amax(1, keepdim=True).clamp_min(1e-8) / 127
        rounded = x.div_(scale).add_(128.5).to(torch.uint8)
        return torch.ops.onednn.qlinear_pointwise(
            rounded, 1.0, 128, self.packed, self.scale, self.zero, None, 1.0, 0, torch.float32, "none", [], ""
        ).mul_(scale)


class Network:
    def __init__(self, folder: Path) -> None:
        self.config = config = json.loads((folder / "config.json").read_text("utf-8"))
        weights = {name: value for file in folder.glob("*.safetensors") for name, value in load_file(file).items()}
        self.heads, self.kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
        self.width = config["hidden_size"] // self.heads
        self.frequencies = config["rope_theta"] ** -(torch.arange(0, self.width, 2) / self.width)
        self.embedding, self.last_norm = weights["model.embed_tokens.weight"], weights["model.norm.weight"].float()
        self.unembed = Linear(self.embedding)

        def layer(number: int) -> dict:
            own = {name.split(".")[-2]: value for name, value in weights.items() if f".layers.{number}." in name}
            return {
                "norms": (own["input_layernorm"].float(), own["post_attention_layernorm"].float()),
                "qkv": Linear(own["q_proj"], own["k_proj"], own["v_proj"]),
                "out": Linear(own["o_proj"]),
                "gate_up": Linear(own["gate_proj"], own["up_proj"]),
                "down": Linear(own["down_proj"]),
            }

        self.layers = [layer(number) for number in range(config["num_hidden_layers"])]

    def new_cache(self, capacity: int, prefix: Cache | None = None) -> Cache:
        shape = (len(self.layers), 2, self.kv_heads, capacity, self.width)
        return Cache(torch.empty(shape, dtype=torch.bfloat16), prefix)

    def read(self, batch: Sequence[tuple[Cache, Sequence[int]]]) -> Tensor:
        """Append the tokens to each cache, and return the log-probabilities of each sequence's next token."""
        caches, sizes = [cache for cache, _ in batch], [len(tokens) for _, tokens in batch]
        positions = torch.tensor([cache.next_position + n for cache, tokens in batch for n in range(len(tokens))])
        angles = (positions[:, None] * self.frequencies)[:, None]
        cos, sin = angles.cos(), angles.sin()
        x = self.embedding[[token for _, tokens in batch for token in tokens]].float()
        for number, layer in enumerate(self.layers):
            qkv = layer["qkv"](self._norm(x, layer["norms"][0])).view(len(x), -1, self.width)
            # Despite its name, this setting holds 1 for the layers that do use rotary positions.
            if self.config["no_rope_layers"][number]:
                first, second = qkv[:, : -self.kv_heads].chunk(2, -1)
                qkv[:, : -self.kv_heads] = torch.cat([first * cos - second * sin, second * cos + first * sin], -1)
            qkv[:, : self.heads] *= self.width**-0.5
            x += layer["out"](self._attention(number, qkv.bfloat16(), caches, sizes))
            gate, up = layer["gate_up"](self._norm(x, layer["norms"][1])).chunk(2, -1)
            x += layer["down"](silu(gate).mul_(up))
        for cache, size in zip(caches, sizes, strict=True):
            cache.length += size
        return self.unembed(self._norm(x[torch.tensor(sizes).cumsum(0) - 1], self.last_norm)).log_softmax(-1)

    def _norm(self, x: Tensor, weight: Tensor) -> Tensor:
        return rms_norm(x, weight.shape, weight, self.config["rms_norm_eps"])

    def _attention(self, layer: int, qkv: Tensor, caches: list[Cache], sizes: list[int]) -> Tensor:
        """Attend to each sequence's own tokens and to its prefix apart, then mix the two by their softmax weights."""
        group = self.heads // self.kv_heads
        # The query heads that share a key head become rows of one matrix: [key head, token and query head, channel].
        queries = qkv[:, : self.heads].unflatten(1, (self.kv_heads, group)).transpose(0, 1).flatten(1, 2)[None]
        new = qkv[:, self.heads :].unflatten(1, (2, self.kv_heads)).permute(1, 2, 0, 3)
        parts, rows, start = [], dict[Cache | None, list[int]](), 0
        for cache, size in zip(caches, sizes, strict=True):
            states = cache.states[layer, :, :, : cache.length + size]
            states[:, :, cache.length :] = new[:, :, start : start + size]
            mask = None
            if size > 1:
                mask = torch.full((size, cache.length + size), -torch.inf, dtype=torch.bfloat16)
                mask = mask.triu(cache.length + 1).repeat_interleave(group, 0)
            own = queries[:, :, group * start : group * (start + size)]
            parts.append(attend(own, states[:1], states[1:], attn_mask=mask, scale=1))
            rows.setdefault(cache.prefix, []).extend(range(group * start, group * (start + size)))
            start += size
        mixed, weight = (torch.cat(part, 2).float() for part in zip(*parts, strict=True))
        for prefix, places in rows.items():
            if prefix:
                # For a long prefix, plain matrix products are three times as fast as the fused kernel.
                at, (keys, values) = torch.tensor(places), prefix.states[layer]
                scores = queries[0, :, at] @ keys.mT
                chances = scores.softmax(-1)
                # Any one column gives the log of the softmax's denominator. The first token's is never near zero.
                shared, shared_weight = chances @ values, scores[..., 0].float() - chances[..., 0].float().log()
                share = torch.sigmoid(shared_weight - weight[:, :, at])[..., None]
                mixed[:, :, at] = mixed[:, :, at].lerp(shared[None].float(), share)
        return mixed[0].unflatten(1, (-1, group)).transpose(0, 1).flatten(1)
