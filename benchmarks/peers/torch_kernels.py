"""PyTorch's side of benchmarks/kernels.cpp. It takes the file of sizes, and `gpu` or `cpu`."""

import contextlib
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import common
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

ON_GPU = sys.argv[2] == "gpu"
SIZES = json.loads(Path(sys.argv[1]).read_text())[sys.argv[2]]


def milliseconds(call: Callable[[], object]) -> float:
    def finished_round() -> None:
        for _ in range(SIZES["calls"]):
            call()
        if ON_GPU:
            torch.cuda.synchronize()

    return common.median_ms(finished_round, 7) / float(SIZES["calls"])


def time(name: str, *ways: Callable[[], object]) -> None:
    common.report(name, "torch", min(map(milliseconds, ways)))


def random(*names: str) -> torch.Tensor:
    return torch.randn([SIZES[name] for name in names], dtype=torch.bfloat16 if ON_GPU else torch.float32)


def gradients(function: Callable[..., Any], dy: torch.Tensor, *inputs: torch.Tensor) -> object:
    leaves = [t.detach().requires_grad_() for t in inputs]
    return torch.autograd.grad(function(*leaves), leaves, dy)


def time_rows() -> None:
    x, dy, scale, square = random("rows", "width"), random("rows", "width"), random("width"), random("gemm", "gemm")
    room = torch.empty_like(x)
    time("copy", lambda: room.copy_(x))
    time("gemm", lambda: square @ square)
    time("add", lambda: torch.add(x, dy, out=room))
    time("sum", lambda: x.sum(1))
    time("softmax", lambda: torch.softmax(x, 1, out=room))
    time("softmax/train", lambda: gradients(lambda at: at.softmax(1), dy, x))
    time("rms_norm", lambda: F.rms_norm(x, scale.shape, scale))
    time("rms_norm/train", lambda: gradients(lambda at, by: F.rms_norm(at, by.shape, by), dy, x, scale))
    time("layer_norm", lambda: F.layer_norm(x, scale.shape, scale, scale))
    time("cumsum", lambda: torch.cumsum(x, 1, out=room))
    logits = x.view(-1, SIZES["vocabulary"])
    labels = logits.argmax(1)
    time("argmax", lambda: logits.argmax(1))
    time("top_50", lambda: logits.topk(50))
    time("cross_entropy", lambda: F.cross_entropy(logits, labels))


def time_experts() -> None:
    x, w, logits = random("rows", "width"), random("experts", "width", "hidden"), random("rows", "experts").float()
    k, experts = SIZES["k"], torch.arange(SIZES["experts"])

    def route() -> tuple[torch.Tensor, ...]:
        """It reads nothing on the host, as bincount would."""
        gates, choices = logits.softmax(1).topk(k)
        in_order, order = choices.flatten().sort(stable=True)
        return gates / gates.sum(1, keepdim=True), order, torch.searchsorted(in_order, experts, right=True).int()

    gates, order, ends = route()
    tokens, places, gates = order // k, order.argsort().view(-1, k), gates.to(x.dtype)
    rows = x[tokens]
    dy = F.grouped_mm(rows, w, offs=ends)
    time("routing", route)
    time("dispatch", lambda: x.index_select(0, tokens))
    time(
        "combine",
        lambda: torch.bmm(gates[:, None], rows[places]),
        lambda: F.embedding_bag(places, rows, mode="sum", per_sample_weights=gates),
    )
    time("grouped", lambda: F.grouped_mm(rows, w, offs=ends))
    time("grouped/input_gradient", lambda: F.grouped_mm(dy, w.mT, offs=ends))
    time("grouped/weight_gradient", lambda: F.grouped_mm(rows.T, dy, offs=ends))


def time_attention() -> None:
    """By the faster of its fused kernels."""
    q, k, v = (random("sequences", "length", heads, "depth").transpose(1, 2) for heads in ("heads", "groups", "groups"))

    def attend(*inputs: torch.Tensor) -> torch.Tensor:
        return F.scaled_dot_product_attention(*inputs, is_causal=True, enable_gqa=True)

    for name, call in (
        ("attention", lambda: attend(q, k, v)),
        ("attention/train", lambda: gradients(attend, q, q, k, v)),
    ):
        times = []
        for kernel in [SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION][: 1 + ON_GPU]:
            with sdpa_kernel(kernel), contextlib.suppress(RuntimeError):  # which is how a kernel declines
                times.append(milliseconds(call))
        common.report(name, "torch", min(times))


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_default_device("cuda" if ON_GPU else "cpu")
    time_rows()
    time_experts()
    time_attention()
