"""A small fit whose step is not jitted. The fix is jax.jit."""

import jax
import jax.numpy as jnp

inputs = jax.random.normal(jax.random.key(0), (256, 64))
targets = inputs.sum(axis=1)


def update(weights):
    error = jnp.tanh(inputs @ weights) - targets  # planted: launch
    return weights * 0.999 - 1e-4 * jnp.clip(error @ inputs, -1, 1)  # planted: launch


jitted = jax.jit(update)


def loop(steps, fixed):
    weights = jnp.zeros(64)
    for _ in steps():
        weights = (jitted if fixed else update)(weights)
    weights.block_until_ready()


STEPS = 4_000
