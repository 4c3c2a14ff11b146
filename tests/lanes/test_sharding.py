"""Several devices must be asked for before JAX starts, so this file runs itself as a script."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import quantal as q


@pytest.mark.slow
def test_sharded_games_give_the_unsharded_results():
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, __file__], env=environment, check=True)


if __name__ == "__main__":
    mesh, tables = jax.make_mesh((2,), ("games",)), np.random.default_rng(0).random((8, 2, 2))
    sharded = jax.device_put(tables, jax.NamedSharding(mesh, jax.P("games")))

    @jax.vmap
    @jax.value_and_grad
    def share(table):
        return q.solve(q.SymmetricGame(table), q.Logit(2.0)).probs[0]

    expected = share(tables)
    by_device = jax.shard_map(share, mesh=mesh, in_specs=jax.P("games"), out_specs=jax.P("games"))
    for solve in (by_device, share):
        jax.tree.map(assert_allclose, jax.jit(solve)(sharded), expected)
