"""A jitted network applied to its own output: jax_loop.py STEPS WIDTH"""

import sys

import jax
import jax.numpy as jnp

steps, width = map(int, sys.argv[1:])
weights = jax.random.normal(jax.random.key(0), (width, width)) / width**0.5


@jax.jit
def step(state, weights):
    for _ in range(3):
        state = jnp.tanh(state @ weights)
        state = state - state.mean(axis=0)
    return state


state = jnp.eye(width)
for _ in range(steps):
    state = step(state, weights)
print(float(state.sum()))
