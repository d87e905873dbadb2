"""PyTorch: a sorted-token MoE on two threads, which pays for no communication, and DTensor einsums on two processes."""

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


def layer(
    w: dict[str, Any], x: torch.Tensor, wg: torch.Tensor, wi: list[torch.Tensor], wo: list[torch.Tensor]
) -> torch.Tensor:
    groups, experts, k = w["groups"], w["experts"], w["k"]
    gate, choice = (x @ wg).softmax(-1).topk(k)
    if k > 1:
        gate = gate / gate.sum(-1, keepdim=True)
    kept = torch.arange(choice.numel())
    if w["capacity"]:
        chosen = F.one_hot(choice.view(groups, -1, k).transpose(1, 2).flatten(1), experts)
        slot = ((chosen.cumsum(1) - 1) * chosen).sum(-1).view(groups, k, -1).transpose(1, 2)
        kept = kept[slot.flatten() < w["capacity"]]
    order = kept[choice.flatten()[kept].argsort(stable=True)]
    counts = choice.flatten()[order].bincount(minlength=experts).tolist()
    outputs = []
    for e, rows in enumerate(x.index_select(0, order // k).split(counts)):
        if counts[e]:
            hidden = rows @ wi[e]
            if w["expert"] == "swiglu":
                swish, linear = hidden.chunk(2, -1)
                outputs.append((F.silu(swish) * linear) @ wo[e])
            else:
                outputs.append(hidden.relu_() @ wo[e])
    return torch.zeros_like(x).index_add_(0, order // k, torch.cat(outputs) * gate.flatten()[order, None])


def time_moe(name: str, w: dict[str, Any]) -> None:
    e, m, h = w["experts"], w["model"], w["hidden"]
    x, wg = torch.randn(w["tokens"], m), torch.randn(m, e) * m**-0.5
    wi = [torch.randn(m, 2 * h if w["expert"] == "swiglu" else h) * m**-0.5 for _ in range(e)]
    wo = [torch.randn(h, m) * h**-0.5 for _ in range(e)]
    with torch.inference_mode():
        report(
            f"moe/{name}/forward", "torch", median_ms(lambda: layer(w, x, wg, wi, wo), 51 if name == "decode" else 5)
        )
    if name != "decode" and wanted(f"moe/{name}/train"):
        leaves = [t.requires_grad_() for t in (x, wg, *wi, *wo)]
        ms = median_ms(lambda: torch.autograd.grad(layer(w, x, wg, wi, wo).square().mean(), leaves), 5)
        report(f"moe/{name}/train", "torch", ms)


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
        report(f"gemm/{size}", "torch", median_ms(lambda: torch.mm(a, b, out=c), 9))


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.manual_seed(0)
    torch.set_num_threads(RANKS)
    torch.set_default_device(DEVICE)
    time_gemm()
    for name, w in workloads("moe").items():
        time_moe(name, w)
    if workloads("einsum") and DEVICE == "cuda" and torch.cuda.device_count() < RANKS:
        print(f"The einsums are left out, because DTensor needs {RANKS} GPUs.", file=sys.stderr)
    elif workloads("einsum"):
        with tempfile.TemporaryDirectory() as folder:
            torch.multiprocessing.spawn(time_einsums, (f"{folder}/store",), nprocs=RANKS)
