"""PyTorch: palm's model, on two threads. Prints its weights, its step's time, and the rate of a large product."""

import json
import statistics
import time

import torch
import torch.nn.functional as F
from common import RANKS

VOCABULARY, LAYERS, WIDTH, HEADS, HEAD_WIDTH = 8192, 5, 768, 6, 128
BATCH, CONTEXT, STEPS = 8, 256, 6

Weights = dict[str, torch.Tensor]


def initial_weights(vocabulary: int, layers: int, width: int, heads: int, head_width: int) -> Weights:
    """With the names and shapes of palm's checkpoints."""
    w = {"embeddings": torch.randn(vocabulary, width), "norm": torch.ones(width)}
    inward = {"wq": (heads, head_width), "wk": (1, head_width), "wv": (1, head_width)}
    for prefix in (f"blocks.{i}." for i in range(layers)):
        w[prefix + "norm"] = torch.ones(width)
        for name, shape in {**inward, "gate": (4 * width,), "up": (4 * width,)}.items():
            w[prefix + name] = torch.randn(width, *shape) / width**0.5
        w[prefix + "wo"] = torch.randn(heads, head_width, width) / (heads * head_width) ** 0.5
        w[prefix + "down"] = torch.randn(4 * width, width) / (4 * width) ** 0.5
    return w


def rotated(x: torch.Tensor) -> torch.Tensor:
    *_, length, size = x.shape
    rates = 10000 ** (-torch.arange(0, size, 2, dtype=x.dtype) / size)
    angles = torch.outer(torch.arange(length, dtype=x.dtype), rates)
    cos, sin = angles.cos(), angles.sin()
    first, second = x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


def logits_of(w: Weights, ids: torch.Tensor) -> torch.Tensor:
    x = F.embedding(ids, w["embeddings"])
    for prefix in (name.removesuffix("wq") for name in w if name.endswith("wq")):
        h = F.layer_norm(x, x.shape[-1:], w[prefix + "norm"])
        q, k, v = (
            (h @ m.flatten(1)).unflatten(2, m.shape[1:]).transpose(1, 2) for m in (w[f"{prefix}w{n}"] for n in "qkv")
        )
        heads = F.scaled_dot_product_attention(rotated(q), rotated(k), v, is_causal=True, enable_gqa=True)
        hidden = F.silu(h @ w[prefix + "gate"]) * (h @ w[prefix + "up"])
        x = x + heads.transpose(1, 2).flatten(2) @ w[prefix + "wo"].flatten(0, 1) + hidden @ w[prefix + "down"]
    return F.linear(F.layer_norm(x, x.shape[-1:], w["norm"]) * x.shape[-1] ** -0.5, w["embeddings"])


def loss_of(w: Weights, text: torch.Tensor) -> torch.Tensor:
    logits = logits_of(w, text[:, :-1])
    log_z = logits.logsumexp(-1)
    return (log_z - logits.gather(-1, text[:, 1:, None]).squeeze(-1) + 1e-4 * log_z.square()).mean()


def gemm_rate() -> float:
    matrix, seconds = torch.rand(2048, 2048), []
    for _ in range(10):
        start = time.perf_counter()
        matrix @ matrix
        seconds.append(time.perf_counter() - start)
    return 2 * 2048**3 / min(seconds)


def main() -> None:
    torch.set_num_threads(RANKS)
    w = {name: v.requires_grad_() for name, v in initial_weights(VOCABULARY, LAYERS, WIDTH, HEADS, HEAD_WIDTH).items()}
    optimizer = torch.optim.AdamW(w.values(), lr=1e-4, betas=(0.9, 0.99), weight_decay=0, fused=True)
    seconds = []
    for _ in range(STEPS):
        start = time.perf_counter()
        loss_of(w, torch.randint(VOCABULARY, (BATCH, CONTEXT + 1))).backward()
        torch.nn.utils.clip_grad_norm_(w.values(), 1, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.perf_counter() - start)
    weights = sum(value.numel() for value in w.values())
    print(json.dumps({"weights": weights, "seconds": statistics.mean(seconds[1:]), "gemm_rate": gemm_rate()}))


if __name__ == "__main__":
    main()
