"""Denoising in plain JAX, without TensorFlow.

Usage: python examples/jax_denoising.py DATA CHECKPOINT.npz [STEPS]
"""

import sys
from itertools import islice, pairwise
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from scores import held_out, print_scores

import cropfeed

WIDTHS = (3, 24, 24, 24, 3)
Arrays = list[jax.Array]


@jax.jit
def denoise(kernels: Arrays, noisy: jax.Array) -> jax.Array:
    features = noisy - 0.5
    for kernel in kernels:
        change = jax.lax.conv_general_dilated(
            features, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
        features = jax.nn.relu(change)
    return noisy + change


@jax.jit
def learn(kernels: Arrays, momenta: Arrays, noisy: jax.Array, clean: jax.Array) -> tuple[Arrays, Arrays]:
    """One step of gradient descent with momentum."""
    slopes = jax.grad(lambda kernels: jnp.mean((denoise(kernels, noisy) - clean) ** 2))(kernels)
    momenta = jax.tree.map(lambda momentum, slope: 0.9 * momentum + slope, momenta, slopes)
    return jax.tree.map(lambda kernel, momentum: kernel - 0.3 * momentum, kernels, momenta), momenta


def main(path: str, checkpoint: str, steps: str = "2000") -> None:
    rng, done = np.random.default_rng(0), 0
    kernels = [jnp.asarray(rng.normal(0, (9 * a) ** -0.5, (3, 3, a, b)), jnp.float32) for a, b in pairwise(WIDTHS)]
    momenta = [jnp.zeros_like(kernel) for kernel in kernels]
    if Path(checkpoint).exists():
        *arrays, done = np.load(checkpoint).values()
        kernels, momenta, done = arrays[: len(kernels)], arrays[len(kernels) :], int(done)

    data = cropfeed.open(path)
    batches = data.batches(crop=32, batch_size=16, start_step=done)
    for step, (noisy, clean) in enumerate(islice(batches, max(int(steps) - done, 0)), done + 1):
        kernels, momenta = learn(kernels, momenta, noisy, clean)
        if step % 500 == 0 or step == int(steps):
            np.savez(checkpoint, *kernels, *momenta, step)
    print_scores(lambda noisy: denoise(kernels, noisy), held_out(path))


if __name__ == "__main__":
    main(*sys.argv[1:])
