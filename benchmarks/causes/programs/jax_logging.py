"""The whole log is written out as JSON after every step. The fix does without it."""

import json

import jax
import jax.numpy as jnp

weights = jax.random.normal(jax.random.key(0), (4096, 4096), jnp.bfloat16) / 64
log = [{"step": step, "loss": 1 / (1 + step), "tags": ["a", "b"]} for step in range(6_000)]


@jax.jit
def advance(state):
    for _ in range(12):
        state = jnp.tanh(state @ weights)
    return state


def loop(steps, fixed):
    state = weights
    for _ in steps():
        state = advance(state)
        if not fixed:
            json.dumps(log)  # planted: host
    state.block_until_ready()


STEPS = 300
