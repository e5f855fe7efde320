"""sharded.py PORT DEVICES WHAT: one process of a job under `mpiexec`, or all of it if PORT is 0."""

import os
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import P, lax

AXES = ("x", "y")


def start(port, devices):
    jax.config.update("jax_num_cpu_devices", devices)
    if port:
        rank, size = (
            int(os.environ.get(f"PMI_{name}") or os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE")
        )
        address = f"127.0.0.1:{port}"
        jax.distributed.initialize(
            address, size, rank, cluster_detection_method="deactivate", coordinator_bind_address=address
        )
    return jax.sharding.Mesh(np.array(jax.devices()).reshape(2, -1), AXES)


def spec(random):
    places = random.integers(0, 3, 2)
    return P(
        *(tuple(axis for axis, at in zip(AXES, places, strict=True) if at == dimension) or None for dimension in (0, 1))
    )


def steps(mesh, random, sharded):
    """Functions of two 8×8 arrays. Each manual one has a twin on whole arrays."""
    rows, part, ring = random.integers(0, 8, 8), spec(random), [(0, 1), (1, 0)]

    def manual(body, twin, out=P("x")):  # noqa: B008
        return (lambda a, _: jax.shard_map(body, mesh=mesh, in_specs=P("x"), out_specs=out)(a)) if sharded else twin

    def relax(a):
        return lax.fori_loop(0, 3, lambda _, a: a + lax.ppermute(a, "x", ring) / 2, a)

    def constrain(a, _):
        return lax.with_sharding_constraint(a, jax.NamedSharding(mesh, part)) if sharded else a

    return [
        lambda a, b: jnp.tanh(a) * b,
        lambda a, b: a @ b / 8,
        lambda a, b: a.T - b.sum(0) / 8,
        lambda a, b: a - b.max(1, keepdims=True) + b.min(),
        lambda a, b: (a.reshape(2, 4, 8) + b.reshape(4, 16)[:2, None, 4:12]).reshape(8, 8),
        lambda a, b: jnp.concatenate([a[:, 3:], b[::-1, :3]], 1),
        lambda a, b: jnp.sort(a, 1) + jnp.cumsum(b, 0) / 8,
        lambda a, b: a[rows] + jnp.zeros_like(a).at[b.argmax(1)].add(a),
        lambda a, b: jnp.take_along_axis(a, jnp.argsort(b, 1), 1).at[2].set(b[:, 1]),
        lambda a, b: lax.conv(a[:, None], b[:1, None, :3], (1,), "SAME")[:, 0],
        lambda a, b: lax.scan(lambda state, row: (jnp.sin(state @ b + row), state[0]), a, b)[0],
        lambda a, b: lax.cond(a.sum() > 0, lambda: a + b, lambda: b.T),
        lambda a, b: jax.grad(lambda a: jnp.sin(a @ b).sum())(a) / 4,
        lambda a, b: jnp.tile((jnp.tile(a, (64, 1)) @ jnp.tile(b, (1, 2)))[-8:, :4], 2) / 8,
        constrain,
        manual(lambda a: a + lax.axis_index("x"), lambda a, _: a + np.arange(8)[:, None] // 4),
        manual(lambda a: a - lax.psum(a, "x"), lambda a, _: -jnp.roll(a, 4, 0)),
        manual(relax, lambda a, _: lax.fori_loop(0, 3, lambda _, a: a + jnp.roll(a, 4, 0) / 2, a)),
        manual(lambda a: lax.all_to_all(a, "x", 1, 0, tiled=True), lambda a, _: a, P(None, "x")),
        manual(lambda a: lax.psum_scatter(lax.all_gather(a, "x", tiled=True), "x", tiled=True), lambda a, _: 2 * a),
    ]


def program(mesh, seed, sharded, *arrays):
    random, pool = np.random.default_rng(seed), list(arrays)
    for _ in range(random.integers(1, 7)):
        choices = steps(mesh, random, sharded)
        pool.append(choices[random.integers(len(choices))](pool[-1], pool[random.integers(len(pool))]))
    return pool[-1]


def put(mesh, array, part):
    return jax.make_array_from_callback(array.shape, jax.NamedSharding(mesh, part), array.__getitem__)


def check(mesh, seed):
    random = np.random.default_rng([seed, 1])
    arrays = list(random.standard_normal((2, 8, 8)))
    with jax.default_device(jax.local_devices()[0]):
        expected = np.asarray(jax.jit(partial(program, mesh, seed, False))(*arrays))
    wanted = {"out_shardings": jax.NamedSharding(mesh, spec(random))} if seed % 3 == 0 else {}
    found = jax.jit(partial(program, mesh, seed, True), **wanted)(*(put(mesh, a, spec(random)) for a in arrays))
    for shard in found.addressable_shards:
        np.testing.assert_allclose(shard.data, expected[shard.index], rtol=1e-7, atol=1e-9, err_msg=f"seed {seed}")


def main(port, devices, what):
    jax.config.update("jax_enable_x64", True)
    mesh = start(int(port), int(devices))
    x = put(mesh, np.ones((8, 8)), P("x"))
    if what.isdigit():
        for seed in range(int(what)):
            check(mesh, seed)
    elif jax.process_index() == 0 or what == "sum":
        assert float(jax.jit(jnp.sum)(x)) == 64
    elif what == "differ":
        jax.jit(jnp.max)(x).block_until_ready()
    elif what == "die":
        os._exit(3)
    print("done")


if __name__ == "__main__":
    main(*sys.argv[1:])
