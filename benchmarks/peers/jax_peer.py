"""JAX on two host devices: XLA's SPMD partitioner, the descendant of GShard's."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

from common import RANKS, median_ms, report, wanted, workloads

os.environ["XLA_FLAGS"] = f"--xla_force_host_platform_device_count={RANKS}"

import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402
import numpy as np  # noqa: E402
from jax.sharding import Mesh, NamedSharding, PartitionSpec  # noqa: E402

MESH = Mesh(np.array(jax.devices("cpu")), ("x",))
RNG = np.random.default_rng(0)


def split_on(labels: str, label: str) -> NamedSharding:
    return NamedSharding(MESH, PartitionSpec(*("x" if c == label else None for c in labels)))


def normal(shape: tuple[int, ...], sharding: NamedSharding, scale: float = 1.0) -> jax.Array:
    return jax.device_put(scale * RNG.standard_normal(shape, np.float32), sharding)


def capacity_layer(
    w: dict[str, Any], sparse: bool, x: jax.Array, wg: jax.Array, wi: jax.Array, wo: jax.Array
) -> jax.Array:
    """Dispatch by one-hot einsums as in the paper, or by scatter and gather."""
    groups, size, model = x.shape
    experts, slots, k = w["experts"], w["capacity"], w["k"]
    gate, choice = jax.lax.top_k(jax.nn.softmax(x @ wg), k)
    if k > 1:
        gate = gate / gate.sum(-1, keepdims=True)
    chosen = jax.nn.one_hot(choice.transpose(0, 2, 1).reshape(groups, k * size), experts, dtype=int)
    slot = ((chosen.cumsum(1) - 1) * chosen).sum(-1).reshape(groups, k, size).transpose(0, 2, 1)
    gate = gate * (slot < slots)
    if sparse:
        row = jnp.where(slot < slots, choice * slots + slot, experts * slots)
        token = jnp.broadcast_to(jnp.arange(size)[:, None], (size, k))
        source = jax.vmap(lambda r: jnp.zeros(experts * slots, int).at[r].set(token, mode="drop"))(row)
        sent = jax.vmap(lambda t, s: t[s])(x, source).reshape(groups, experts, slots, model).swapaxes(0, 1)
    else:
        combine = jnp.einsum("gsk,gske,gskc->gsec", gate, jax.nn.one_hot(choice, experts), jax.nn.one_hot(slot, slots))
        sent = jnp.einsum("gsec,gsm->egcm", (combine > 0).astype(x.dtype), x)
    sent = jax.lax.with_sharding_constraint(sent, split_on("egcm", "e"))
    hidden = jax.nn.relu(jnp.einsum("egcm,emh->egch", sent, wi))
    back = jax.lax.with_sharding_constraint(jnp.einsum("egch,ehm->gecm", hidden, wo), split_on("gecm", "g"))
    if sparse:
        rows = jax.vmap(lambda b, r: b.at[r].get(mode="clip"))(back.reshape(groups, -1, model), row)
        return (rows * gate[..., None]).sum(2)
    return jnp.einsum("gsec,gecm->gsm", combine, back)


def run_to_end(step: Callable[..., Any], *args: jax.Array) -> None:
    jax.block_until_ready(step(*args))


def time_moe(name: str, w: dict[str, Any]) -> None:
    e, m, h = w["experts"], w["model"], w["hidden"]
    args = (
        normal((w["groups"], w["tokens"] // w["groups"], m), split_on("gsm", "g")),
        normal((m, e), split_on("me", ""), m**-0.5),
        normal((e, m, h), split_on("emh", "e"), m**-0.5),
        normal((e, h, m), split_on("ehm", "e"), h**-0.5),
    )
    for sparse, peer in ((False, "jax one-hot"), (True, "jax gather")):
        layer = partial(capacity_layer, w, sparse)
        train = jax.value_and_grad(lambda *a, f=layer: jnp.square(f(*a)).mean(), argnums=(0, 1, 2, 3))
        for mode, step in (("forward", jax.jit(layer)), ("train", jax.jit(train))):
            if wanted(f"moe/{name}/{mode}"):
                report(f"moe/{name}/{mode}", peer, median_ms(partial(run_to_end, step, *args), 5))


def time_einsum(name: str, w: dict[str, Any]) -> None:
    labels = w["equation"].replace("->", ",").split(",")
    shardings = [split_on(t, s) for t, s in zip(labels, w["split"], strict=True)]
    args = [normal(tuple(w["sizes"][c] for c in t), s) for t, s in zip(labels[:2], shardings[:2], strict=True)]
    step = jax.jit(partial(jnp.einsum, w["equation"]), out_shardings=shardings[2])
    report(f"einsum/{name}", "jax", median_ms(lambda: step(*args).block_until_ready(), 501 if name == "tiny" else 15))


if __name__ == "__main__":
    for name, w in workloads("moe").items():
        if w["capacity"]:
            time_moe(name, w)
    for name, w in workloads("einsum").items():
        time_einsum(name, w)
