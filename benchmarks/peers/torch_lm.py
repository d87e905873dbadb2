"""PyTorch: train_lm's dense model and default recipe, on two threads. Prints its step time and held-out loss."""

import argparse
import json
import math
import statistics
import time
from pathlib import Path

import torch
import torch.nn.functional as F
from common import RANKS

LAYERS, HEADS, WIDTH, CONTEXT, BATCH = 4, 4, 128, 64, 12
PEAK_RATE, WARMUP = 1e-3, 100

Weights = dict[str, torch.Tensor]


def initial_weights(vocabulary: int) -> Weights:
    residual = (2 * LAYERS) ** -0.5
    w = {"tokens": 0.02 * torch.randn(vocabulary, WIDTH), "positions": 0.02 * torch.randn(CONTEXT, WIDTH)}
    w["norm"] = torch.ones(WIDTH)
    for i in range(LAYERS):
        w[f"{i}.norm1"], w[f"{i}.norm2"] = torch.ones(WIDTH), torch.ones(WIDTH)
        w[f"{i}.qkv"], w[f"{i}.out"] = 0.02 * torch.randn(3 * WIDTH, WIDTH), 0.02 * residual * torch.randn(WIDTH, WIDTH)
        w[f"{i}.wi"] = 0.02 * torch.randn(4 * WIDTH, WIDTH)
        w[f"{i}.wo"] = 0.02 * residual * torch.randn(WIDTH, 4 * WIDTH)
    return {name: value.requires_grad_() for name, value in w.items()}


def loss_of(w: Weights, text: torch.Tensor) -> torch.Tensor:
    x = F.embedding(text[:, :-1], w["tokens"]) + w["positions"]
    for i in range(LAYERS):
        qkv = F.linear(F.layer_norm(x, (WIDTH,), w[f"{i}.norm1"]), w[f"{i}.qkv"])
        q, k, v = (part.unflatten(2, (HEADS, -1)).transpose(1, 2) for part in qkv.split(WIDTH, 2))
        heads = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + F.linear(heads.transpose(1, 2).flatten(2), w[f"{i}.out"])
        x = x + F.linear(F.gelu(F.linear(F.layer_norm(x, (WIDTH,), w[f"{i}.norm2"]), w[f"{i}.wi"])), w[f"{i}.wo"])
    logits = F.linear(F.layer_norm(x, (WIDTH,), w["norm"]), w["tokens"])
    return F.cross_entropy(logits.flatten(0, 1), text[:, 1:].flatten())


def learning_rate(step: int, steps: int) -> float:
    if step < WARMUP:
        return PEAK_RATE * step / WARMUP
    return PEAK_RATE * (0.1 + 0.45 * (1 + math.cos(math.pi * (step - WARMUP) / (steps - WARMUP))))


def train(w: Weights, windows: torch.Tensor, steps: int) -> list[float]:
    """Gives each step's seconds."""
    matrices, vectors = ([p for p in w.values() if (p.ndim > 1) == decays] for decays in (True, False))
    groups = [{"params": matrices, "weight_decay": 0.1}, {"params": vectors, "weight_decay": 0}]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)
    seconds = []
    for step in range(steps):
        start = time.perf_counter()
        for group in optimizer.param_groups:
            group["lr"] = learning_rate(step, steps)
        loss_of(w, windows[torch.randint(len(windows), (BATCH,))]).backward()
        torch.nn.utils.clip_grad_norm_(w.values(), 1, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.perf_counter() - start)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.manual_seed(options.seed)
    torch.set_num_threads(RANKS)
    letters, ids = torch.tensor([ord(c) for c in options.text.read_text("utf-8")]).unique(return_inverse=True)
    training = len(ids) * 9 // 10
    w = initial_weights(len(letters))
    seconds = train(w, ids[:training].unfold(0, CONTEXT + 1, 1), options.steps)
    with torch.inference_mode():
        held_out = loss_of(w, ids[training:].unfold(0, CONTEXT + 1, CONTEXT)).item()
    print(json.dumps({"ms": 1e3 * statistics.median(seconds), "held_out_loss": held_out}))


if __name__ == "__main__":
    main()
