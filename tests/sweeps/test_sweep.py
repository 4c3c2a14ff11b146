"""Sweeps are reproducible, lose nothing, and refuse folders that are not theirs."""

import errno
import fcntl
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import filelock
import jax
import numpy as np
import pandas as pd
import pytest
import toy_trial
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats
from toy_trial import DESIGNS, trial

import quantal as q


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_a_trial_depends_only_on_its_seed_design_and_number():
    whole = q.sweep(trial, DESIGNS, 100, seed=3)
    alone = q.sweep(trial, [{"scale": 2.5, "size": 3}], 40, seed=3, block_size=7).to_frame()
    rows = whole.to_frame().query("size == 3 and scale == 2.5")
    assert_allclose(rows.total[:40], alone.total, rtol=1e-13)
    assert_allclose(
        trial(whole.key(17, 3), **whole.designs[3])["total"], rows.total.iloc[17], rtol=1e-13
    )
    assert whole.to_frame().total.nunique() == 400
    assert not np.allclose(
        q.sweep(trial, DESIGNS, 100, seed=4).to_frame().total, whole.to_frame().total
    )
    summary = whole.summary().iloc[3]
    assert_allclose([summary.total_mean, summary.total_se], [rows.total.mean(), rows.total.sem()])


def test_each_shape_compiles_once(compilations):
    q.sweep(trial, DESIGNS, 103, block_size=10)
    assert len(compilations) == 2 * jax.local_device_count()


def test_a_folder_opens_in_pandas_and_extends(tmp_path):
    q.sweep(trial, DESIGNS, 50, out=tmp_path, block_size=16)
    q.sweep(trial, DESIGNS, 130, out=tmp_path, block_size=16)
    expected = q.sweep(trial, DESIGNS, 130, block_size=16).to_frame()
    assert_frame_equal(pd.read_parquet(tmp_path), expected)
    assert_frame_equal(q.open_sweep(tmp_path).to_frame(), expected)
    before = contents(tmp_path)
    assert len(q.sweep(trial, DESIGNS, 20, out=tmp_path).to_frame()) == 80
    assert contents(tmp_path) == before


def test_other_sweeps_files_and_writers_are_refused_untouched(tmp_path):
    q.sweep(trial, DESIGNS, 30, out=tmp_path)
    before = contents(tmp_path)
    for fn, designs, seed, message in [
        (trial, DESIGNS, 1, "seed"),
        (trial, DESIGNS | {"scale": [1.0]}, 0, "designs"),
        (lambda key, size, scale: trial(key, size, 1.001 * scale), DESIGNS, 0, "another function"),
    ]:
        with pytest.raises(ValueError, match=message):
            q.sweep(fn, designs, 60, seed=seed, out=tmp_path)
    with filelock.FileLock(tmp_path / ".lock"), pytest.raises(ValueError, match="another run"):
        q.sweep(trial, DESIGNS, 60, out=tmp_path)
    assert contents(tmp_path) == before
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/notes.txt").write_text("keep")
    with pytest.raises(ValueError, match=r"notes\.txt"):
        q.sweep(trial, DESIGNS, 60, out=tmp_path / "mine")
    assert contents(tmp_path / "mine") == {"notes.txt": b"keep"}


def rare(threshold):
    return lambda key: {"hit": jax.random.uniform(key) < threshold}


def scaled(factor):
    table = factor * np.ones(2000)
    return lambda key: {"x": (table * jax.random.uniform(key)).mean()}


def as_if_upgraded(folder):
    manifest = json.loads((folder / "_manifest.json").read_text())
    manifest["libraries"][-1]["jax"], manifest["programs"] = "0.1", ["another"]
    (folder / "_manifest.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize("upgraded", [False, True])
@pytest.mark.parametrize(("make", "old", "new"), [(rare, 1e-4, 2e-4), (scaled, 1e-20, 1e-16)])
def test_a_function_that_barely_differs_is_another(make, old, new, upgraded, tmp_path):
    q.sweep(make(old), trials=20_000, out=tmp_path)
    if upgraded:
        as_if_upgraded(tmp_path)
    before = contents(tmp_path)
    with pytest.raises(ValueError, match="another function"):
        q.sweep(make(new), trials=30_000, out=tmp_path)
    assert contents(tmp_path) == before
    extended = q.sweep(make(old), trials=30_000, out=tmp_path, block_size=1000)
    assert_frame_equal(extended.to_frame(), q.sweep(make(old), trials=30_000).to_frame())
    assert len(q.open_sweep(tmp_path).to_frame()) == 30_000


def test_clashing_names_lose_nothing():
    for results in ({"p": np.ones(2), "p_0": 9.0}, {"p": {"0": 1.0}, "p_0": 9.0}):
        with pytest.raises(ValueError, match="'p_0'"):
            q.sweep(lambda key, results=results: results, trials=2)
    designs = {"trials": [0.5], "x_mean": [7.0]}
    row = q.sweep(lambda key, **_: {"x": 2.0}, designs, 3).summary().iloc[0]
    assert row[["trials", "x_mean", "trials_parameter", "x_mean_parameter"]].tolist() == [
        3,
        2,
        0.5,
        7,
    ]


def test_cut_deleted_and_copied_parts(tmp_path):
    def run(name, block_size=30, fn=trial):
        return q.sweep(
            fn, {"size": 2, "scale": 1.0}, 200, out=tmp_path / name, block_size=block_size
        )

    def copy_parts(name):
        for file in (tmp_path / name).glob("*.parquet"):
            shutil.copy(file, tmp_path / "own")

    expected = run("own").to_frame()
    _, second, *_ = sorted((tmp_path / "own").glob("*.parquet"))
    for damage, cause in (
        (lambda: os.truncate(second, 300), second.name),
        (second.unlink, "trials 30 to 59"),
    ):
        damage()
        with pytest.raises(ValueError, match=cause):
            q.open_sweep(tmp_path / "own")
        assert_frame_equal(run("own").to_frame(), expected)
    run("same", 47)
    copy_parts("same")
    assert_frame_equal(q.open_sweep(tmp_path / "own").to_frame(), expected)
    run("own")
    assert_frame_equal(pd.read_parquet(tmp_path / "own"), expected)
    run("other", 71, lambda key, size, scale: trial(key, size, 2 * scale))
    copy_parts("other")
    for call in (lambda: run("own"), lambda: q.open_sweep(tmp_path / "own")):
        with pytest.raises(ValueError, match="another"):
            call()


def test_a_file_system_that_cannot_lock_is_refused(tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", flock)
    with pytest.raises(OSError, match="cannot lock"):
        q.sweep(trial, DESIGNS, 10, out=tmp_path)
    assert not list(tmp_path.glob("*.parquet"))


@pytest.mark.parametrize(("version", "size"), [(1, 2), (2, [2, 3])])
def test_a_stored_directory_extends_for_its_own_function_only(version, size, tmp_path):
    stored = Path(__file__).parents[1] / f"stored/sweep_v{version}"
    folder = shutil.copytree(stored, tmp_path / "old")
    options = {"designs": {"size": size, "scale": 1.5}, "trials": 9, "seed": 7}
    with pytest.raises(ValueError, match="another function"):
        q.sweep(lambda key, size, scale: trial(key, size, 1.00001 * scale), **options, out=folder)
    q.sweep(trial, **options, out=folder)
    assert_frame_equal(q.open_sweep(folder).to_frame(), q.sweep(trial, **options).to_frame())


def test_a_full_disk_loses_nothing(tmp_path, monkeypatch):
    room = iter(range(5))

    def fsync(_):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", fsync)
        q.sweep(trial, DESIGNS, 200, out=tmp_path, block_size=16)
    with pytest.warns(UserWarning, match="unfinished"):
        assert 0 < len(q.open_sweep(tmp_path).to_frame()) < 800
    resumed = q.sweep(trial, DESIGNS, 200, out=tmp_path, block_size=16)
    assert_frame_equal(resumed.to_frame(), q.sweep(trial, DESIGNS, 200, block_size=16).to_frame())


def wait_for_parts(folder, count, alive=lambda: True):
    while alive() and len(list(folder.glob("*.parquet"))) < count:
        time.sleep(0.002)


@pytest.mark.slow
def test_kills_at_random_moments_on_several_devices(tmp_path):
    command = [sys.executable, toy_trial.__file__, str(tmp_path), "6000"]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    rng = np.random.default_rng(0)
    for _ in range(4):
        with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as run:
            wait_for_parts(
                tmp_path,
                len(list(tmp_path.glob("*.parquet"))) + rng.integers(1, 40),
                lambda run=run: run.poll() is None,
            )
            run.kill()
        assert run.returncode != 0
    assert (
        subprocess.run(command, env=environment, capture_output=True, check=True).stdout.strip()
        == b"2"
    )
    assert_frame_equal(
        pd.read_parquet(tmp_path), q.sweep(trial, DESIGNS, 6000).to_frame(), rtol=1e-9
    )


@pytest.mark.slow
def test_a_dask_cluster_survives_the_loss_of_a_worker(tmp_path):
    distributed = pytest.importorskip("distributed")
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with distributed.LocalCluster(**options) as cluster:
        victim = cluster.workers[0].pid
        killer = threading.Thread(
            target=lambda: (wait_for_parts(tmp_path, 5), os.kill(victim, 9)), daemon=True
        )
        killer.start()
        q.sweep(trial, DESIGNS, 4000, out=tmp_path, client=cluster.scheduler_address, block_size=16)
        assert not killer.is_alive()
    assert_frame_equal(
        pd.read_parquet(tmp_path), q.sweep(trial, DESIGNS, 4000).to_frame(), rtol=1e-9
    )


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_directory_opens(version):
    sweep = q.open_sweep(Path(__file__).parents[1] / f"stored/sweep_v{version}")
    assert_allclose(
        sweep.to_frame().total,
        q.sweep(trial, sweep.designs, sweep.trials, seed=sweep.seed).to_frame().total,
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trials": 0}, "trials"),
        ({"trials": 10**12}, "trials"),
        ({"trials": 10**8}, "give out"),
        ({"designs": {"size": [None]}}, "size"),
    ],
)
def test_bad_requests_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        q.sweep(trial, **options)


@pytest.mark.slow
def test_the_study_counts_every_trial_and_each_can_be_rebuilt():
    study = q.study(600, strategies=2, sample_size=[40], stakes=[1, 3], seed=1)
    trials, overall = study.sweep.to_frame(), study.summary.iloc[-1]
    assert (
        overall.trials
        == overall.finite + overall.infinite + overall.unidentified + overall.failed
        == 600
    )
    assert overall.infinite == (trials.status == "infinite").sum() > 0
    ranked = trials.ratio.dropna()
    interval = stats.binomtest(int((ranked < 1).sum()), len(ranked)).proportion_ci(method="wilson")
    assert_allclose([overall.share_below_lower, overall.share_below_upper], interval)
    assert_allclose(overall.mean_ratio, ranked[np.isfinite(ranked)].mean())
    assert_allclose(overall.median_ratio, ranked.median(), rtol=3e-5)
    _, population = q.draw_trial(study.sweep.key(5), **study.sweep.designs[0])
    assert_allclose(population.mean_lam, trials.true_mean[5])


@pytest.mark.slow
def test_a_short_study_on_padded_games_gives_the_trials_of_its_own_sizes():
    study = q.study(60).sweep
    padded = study.to_frame()
    assert padded.strategies.tolist() == [2] * 20 + [3] * 20 + [4] * 20
    for row in padded.query("strategies == 2 and trial < 5").itertuples():
        game, truth = q.draw_trial(study.key(row.trial, row.design), **study.designs[row.design])
        alone = q.fit(q.Logit(), q.Observations(game, q.solve(game, truth).probs))
        assert_allclose(row.lam, alone.model.lam, rtol=1e-7)
