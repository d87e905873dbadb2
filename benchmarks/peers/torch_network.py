"""The jobs of benchmarks/network.cpp in PyTorch, over Gloo. It prints the median time of a job's repeats."""

import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

FLOATS = 16 << 20
WIDTH = 1024
TOKENS = 512


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.up = nn.Linear(WIDTH, WIDTH, bias=False)
        self.down = nn.Linear(WIDTH, WIDTH, bias=False)

    def forward(self, x: Any) -> Any:  # noqa: ANN401
        return self.down(torch.relu(self.up(x))) + x


def training_step(name: str) -> Callable[[], object]:
    """`name` is ddp and its buckets' megabytes, such as ddp_25; or fsdp, or fsdp_keeping, which gathers only once."""
    model = nn.Sequential(*(Block() for _ in range(8)))
    if name.startswith("ddp"):
        megabytes = int(name.partition("_")[2])
        model = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=megabytes, gradient_as_bucket_view=True)
    else:
        mesh = init_device_mesh("cpu", (dist.get_world_size(),))
        for part in [*model, model]:
            fully_shard(part, mesh=mesh, reshard_after_forward=name == "fsdp")
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    x = torch.randn(TOKENS, WIDTH) / WIDTH**0.5

    def step() -> None:
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()

    return step


def job_named(name: str) -> Callable[[], object]:
    whole, other = torch.zeros(FLOATS), torch.zeros(FLOATS)
    shard = torch.zeros(FLOATS // dist.get_world_size())
    collectives: dict[str, Callable[[], object]] = {
        "all_reduce": lambda: dist.all_reduce(whole),
        "reduce_scatter": lambda: dist.reduce_scatter_tensor(shard, whole),
        "all_gather": lambda: dist.all_gather_into_tensor(whole, shard),
        "all_to_all": lambda: dist.all_to_all_single(other, whole),
    }
    return collectives[name] if name in collectives else training_step(name)


def main() -> None:
    dist.init_process_group("gloo")
    run = job_named(sys.argv[1])
    times = []
    for _ in range(2 + int(sys.argv[2])):  # DDP lays its buckets out again in the second step
        dist.barrier()
        start = time.perf_counter()
        run()
        taken = torch.tensor(time.perf_counter() - start)
        dist.all_reduce(taken, dist.ReduceOp.MAX)
        times.append(taken.item())
    if dist.get_rank() == 0:
        print(json.dumps({"seconds": statistics.median(times[2:])}))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
