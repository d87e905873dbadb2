"""PyTorch: a sorted-token MoE and convolutions on two threads, with no communication, and DTensor on two processes."""

import os
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import common
import torch
import torch.distributed as dist
import torch.nn.functional as F
from common import RANKS, report, wanted, workloads
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

DEVICE = os.environ.get("GSHARD_PEER_DEVICE", "cpu")


def median_ms(step: Callable[[], object], runs: int) -> float:
    def finished_step() -> None:
        step()
        torch.cuda.synchronize()

    return common.median_ms(step, runs) if DEVICE == "cpu" else common.median_ms(finished_step, 10 * runs)


def routed(w: dict[str, Any], x: torch.Tensor, wg: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The gates [tokens, k], the assignments that are kept, in the order of their experts, and where each expert's end.

    Without a capacity it reads nothing on the host, as bincount would.
    """
    groups, experts, k = w["groups"], w["experts"], w["k"]
    gate, choice = (x @ wg).softmax(-1, dtype=torch.float32).topk(k)
    if k > 1:
        gate = gate / gate.sum(-1, keepdim=True)
    kept = torch.arange(choice.numel())
    if w["capacity"]:
        chosen = F.one_hot(choice.view(groups, -1, k).transpose(1, 2).flatten(1), experts)
        slot = ((chosen.cumsum(1) - 1) * chosen).sum(-1).view(groups, k, -1).transpose(1, 2)
        kept = kept[slot.flatten() < w["capacity"]]
    order = kept[choice.flatten()[kept].argsort(stable=True)]
    return gate.to(x.dtype), order, torch.searchsorted(choice.flatten()[order], torch.arange(experts), right=True).int()


def activated(w: dict[str, Any], hidden: torch.Tensor) -> torch.Tensor:
    if w["expert"] != "swiglu":
        return hidden.relu_()
    swish, linear = hidden.chunk(2, -1)
    return F.silu(swish) * linear


def layer(w: dict[str, Any], x: torch.Tensor, wg: torch.Tensor, *weights: torch.Tensor) -> torch.Tensor:
    """A loop over the experts, whose matrices alternate in `weights`."""
    gate, order, ends = routed(w, x, wg)
    counts = ends.diff(prepend=ends.new_zeros(1))
    tokens = order // w["k"]
    outputs = [
        activated(w, rows @ weights[2 * e]) @ weights[2 * e + 1]
        for e, rows in enumerate(x.index_select(0, tokens).split(counts.tolist()))
        if len(rows)
    ]
    return torch.zeros_like(x).index_add_(0, tokens, torch.cat(outputs) * gate.flatten()[order, None])


def grouped_layer(w: dict[str, Any], x: torch.Tensor, wg: torch.Tensor, *weights: torch.Tensor) -> torch.Tensor:
    """PyTorch's grouped GEMM, which is for bfloat16 on a GPU. It drops nothing."""
    gate, order, ends = routed(w, x, wg)
    hidden = activated(w, F.grouped_mm(x.index_select(0, order // w["k"]), weights[0], offs=ends))
    outputs = F.grouped_mm(hidden, weights[1], offs=ends)
    return torch.bmm(gate[:, None], outputs.index_select(0, order.argsort()).view(len(x), w["k"], -1))[:, 0]


def train_step(w: dict[str, Any], run: Callable[..., Any], inputs: list[torch.Tensor]) -> None:
    leaves = [t.requires_grad_() for t in inputs]
    torch.autograd.grad(run(w, *leaves).square().mean(), leaves)


def inputs_of(w: dict[str, Any], stacked: bool = False) -> list[torch.Tensor]:
    """The tokens, the router's matrix and the experts'."""
    e, m, h = w["experts"], w["model"], w["hidden"]
    dtype = getattr(torch, w.get("dtype", "float"))
    matrices: list[tuple[int, ...]] = [(m, 2 * h if w["expert"] == "swiglu" else h), (h, m)]
    shapes = [(m, e), *([(e, *s) for s in matrices] if stacked else matrices * e)]
    return [torch.randn(w["tokens"], m, dtype=dtype), *(torch.randn(s, dtype=dtype) * s[-2] ** -0.5 for s in shapes)]


def time_layer(name: str, w: dict[str, Any], peer: str, run: Callable[..., Any], inputs: list[torch.Tensor]) -> None:
    if wanted(f"moe/{name}/forward"):
        with torch.inference_mode():
            report(f"moe/{name}/forward", peer, median_ms(lambda: run(w, *inputs), 51 if name == "decode" else 5))
    if w.get("train", True) and wanted(f"moe/{name}/train"):
        report(f"moe/{name}/train", peer, median_ms(lambda: train_step(w, run, inputs), 5))


def time_moe(name: str, w: dict[str, Any]) -> None:
    time_layer(name, w, "torch", layer, inputs_of(w))
    if DEVICE == "cuda" and w.get("dtype") == "bfloat16" and not w["capacity"]:
        time_layer(name, w, "torch grouped", grouped_layer, inputs_of(w, stacked=True))


def time_convolution(name: str, w: dict[str, Any]) -> None:
    """In whichever of PyTorch's two memory formats is faster."""
    shapes = [
        (w["images"], w["inputs"], w["height"], w["width"]),
        (w["outputs"], w["inputs"], w["kernel"], w["kernel"]),
    ]

    def convolve(w: dict[str, Any], x: torch.Tensor, filters: torch.Tensor) -> torch.Tensor:
        return F.conv2d(x, filters, padding=w["kernel"] // 2)

    def time_in(order: torch.memory_format, train: bool) -> float:
        inputs = [torch.randn(shape).contiguous(memory_format=order) for shape in shapes]
        with torch.inference_mode(not train):
            return median_ms(lambda: train_step(w, convolve, inputs) if train else convolve(w, *inputs), 5)

    for case, train in ((f"convolution/{name}/forward", False), (f"convolution/{name}/train", True)):
        if wanted(case):
            report(
                case, "torch", min(time_in(order, train) for order in (torch.contiguous_format, torch.channels_last))
            )


def time_einsums(rank: int, store: str) -> None:
    torch.set_num_threads(1)
    if DEVICE == "cuda":
        torch.cuda.set_device(rank)
    backend = "nccl" if DEVICE == "cuda" else "gloo"
    dist.init_process_group(backend, init_method=f"file://{store}", rank=rank, world_size=RANKS)
    mesh = init_device_mesh(DEVICE, (RANKS,))
    for name, w in workloads("einsum").items():
        labels = w["equation"].replace("->", ",").split(",")
        places = [[Shard(t.index(s)) if s else Replicate()] for t, s in zip(labels, w["split"], strict=True)]
        args = [
            distribute_tensor(torch.randn([w["sizes"][c] for c in t]), mesh, p)
            for t, p in zip(labels[:2], places[:2], strict=True)
        ]

        def step(w: dict[str, Any] = w, args: list[Any] = args, out: list[Any] = places[2]) -> None:
            torch.einsum(w["equation"], *args).redistribute(mesh, out).to_local()

        try:
            ms = torch.tensor(median_ms(step, 501 if name == "tiny" else 15), device=DEVICE)
        except RuntimeError as error:
            print(f"DTensor refuses einsum/{name}: {str(error).splitlines()[0]}", file=sys.stderr)
            continue
        dist.all_reduce(ms, dist.ReduceOp.MAX)
        if rank == 0:
            report(f"einsum/{name}", "torch dtensor", ms.item())
    dist.barrier()
    os._exit(0)  # Gloo's threads sometimes abort the process while Python shuts down


def time_gemm() -> None:
    """The ceiling: one large product with no sharding, in float on all cores or in bfloat16 on a GPU."""
    size, dtype = (2048, torch.float32) if DEVICE == "cpu" else (8192, torch.bfloat16)
    if wanted(f"gemm/{size}"):
        a, b, c = (torch.randn(size, size, dtype=dtype) for _ in range(3))
        ms = median_ms(lambda: torch.mm(a, b, out=c), 9)
        report(f"gemm/{size}", "torch", ms, gflops=2e-6 * size**3 / ms)


def time_memory() -> None:
    """The ceiling for decoding: reading as many bytes as its experts have, by the faster of a sum and a product."""
    if wanted("memory/read"):
        values, vector = torch.randn(24576, 1024), torch.randn(1024)
        ms = min(median_ms(values.sum, 51), median_ms(lambda: values @ vector, 51))
        report("memory/read", "torch", ms, gbps=1e-6 * values.nbytes / ms)


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.manual_seed(0)
    torch.set_num_threads(RANKS)
    torch.set_default_device(DEVICE)
    time_gemm()
    time_memory()
    for name, w in (workloads("moe") | (workloads("moe", file="h100.json") if DEVICE == "cuda" else {})).items():
        time_moe(name, w)
    for name, w in workloads("convolution").items():
        time_convolution(name, w)
    if workloads("einsum") and DEVICE == "cuda" and torch.cuda.device_count() < RANKS:
        print(f"The einsums are left out, because DTensor needs {RANKS} GPUs.", file=sys.stderr)
    elif workloads("einsum"):
        with tempfile.TemporaryDirectory() as folder:
            torch.multiprocessing.spawn(time_einsums, (f"{folder}/store",), nprocs=RANKS)
