"""A jitted training step that keeps the GPU busy."""

import jax
import jax.numpy as jnp

weights = jax.random.normal(jax.random.key(0), (3, 4096, 4096), jnp.bfloat16) / 64
inputs = jax.random.normal(jax.random.key(1), (16384, 4096), jnp.bfloat16)


@jax.jit
def update(weights, x):
    def loss_of(weights):
        hidden = x
        for layer in weights:
            hidden = jax.nn.gelu(hidden @ layer)
        return hidden.astype(jnp.float32).var()

    return weights - 0.01 * jax.grad(loss_of)(weights)


def loop(steps, fixed):
    current = weights
    for _ in steps():
        current = update(current, inputs)
    current.block_until_ready()


STEPS = 250
