"""JAX's `while_loop` on the GPU, in process."""

import jax
import jax.numpy as jnp
import numpy as np

from harness.timing import Array, Sampled, clock
from harness.waves import TOLERANCE


def start() -> None:
    jnp.ones(1).block_until_ready()


def _settle(m: jax.Array, b: jax.Array) -> jax.Array:
    def turn(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        following = jnp.matmul(m, state[0], precision="highest") + b
        return following, jnp.abs(following - state[0]).max()

    return jax.lax.while_loop(lambda state: state[1] >= TOLERANCE, turn, (b, jnp.float32(1)))[0]


def solve(m: Array, b: Array) -> Sampled:
    settle, resident = jax.jit(_settle), jax.device_put((m, b))
    timing = clock(lambda: settle(*resident).block_until_ready())
    return timing, [np.asarray(settle(*resident))]
