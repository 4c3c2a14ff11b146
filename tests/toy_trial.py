"""A quick trial for testing sweeps. Run as a script, it sweeps into a folder."""

import sys

import jax

import quantal as q

DESIGNS = {"size": [2, 3], "scale": [1.0, 2.5]}


def trial(key, size, scale):
    draws = scale * jax.random.normal(key, (size,))
    return {"total": draws.sum(), "ends": draws[:2]}


if __name__ == "__main__":
    print(jax.local_device_count(), flush=True)
    q.sweep(trial, DESIGNS, int(sys.argv[2]), out=sys.argv[1], block_size=16)
