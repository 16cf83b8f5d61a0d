"""A loss that is made a Python float each step, so the host's work is not overlapped."""

import time

import jax
import jax.numpy as jnp

weights = jax.random.normal(jax.random.key(0), (4, 4096, 4096), jnp.bfloat16) / 64
inputs = jnp.ones((8192, 4096), jnp.bfloat16)


def loss_of(weights, x):
    for layer in weights:
        x = jnp.tanh(x @ layer)
    return x.astype(jnp.float32).mean()


@jax.jit
def update(weights, x):
    loss, gradients = jax.value_and_grad(loss_of)(weights, x)
    return weights - 0.01 * gradients, loss


def loop(steps, fixed):
    current, losses = weights, []
    for _ in steps():
        time.sleep(0.003)
        current, loss = update(current, inputs)
        if not fixed:
            loss = float(loss)  # planted: sync
        losses.append(loss)
    current.block_until_ready()


STEPS = 250
