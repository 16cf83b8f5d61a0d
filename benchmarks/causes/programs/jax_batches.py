"""Batches that a generator takes longer to make than the GPU does to use."""

import jax
import jax.numpy as jnp
import numpy as np

weights = jax.random.normal(jax.random.key(0), (4096, 4096), jnp.bfloat16) / 64
random = np.random.default_rng(0)


def batches(fixed):
    ready = np.arange(8192, dtype=np.int32) % 4096
    while True:
        if not fixed:
            ready = random.permutation(600_000)[:8192].astype(np.int32) % 4096  # planted: input
        yield ready


@jax.jit
def update(weights, rows):
    def loss_of(weights):
        return jnp.tanh(jnp.tanh(weights[rows] @ weights) @ weights).astype(jnp.float32).mean()

    return weights - 0.01 * jax.grad(loss_of)(weights)


def loop(steps, fixed):
    current = weights
    for rows in steps(batches(fixed)):
        current = update(current, rows)
    current.block_until_ready()


STEPS = 300
