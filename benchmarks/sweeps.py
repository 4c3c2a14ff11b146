"""Sweeps: use of cores, the cost of streaming, memory, and surviving kills."""

import os
import subprocess
import sys
import tempfile
import time

from common import process, run_sections, show

import numpy as np
import pandas as pd

TIMED = """
import sys, time, quantal as q
q.study(8192, strategies=3)
start = time.perf_counter()
q.study(int(sys.argv[1]), strategies=3, block_size=4096, out=sys.argv[2] if sys.argv[2:] else None)
print(time.perf_counter() - start)
"""


def cores_and_streaming():
    cores = sorted(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as folder:
        one, every, streamed = (
            float(process("-c", TIMED, 300_000, *out, cores=used)[2])
            for used, out in ((cores[:1], []), (cores, []), (cores, [folder]))
        )
    show(f"{len(cores)} cores / one", one / every)
    show("on disk / in memory", streamed / every)


def memory():
    show("trials", "s", "peak MB")
    for trials in (1_000_000, 10_000_000):
        with tempfile.TemporaryDirectory() as folder:
            show(
                trials,
                *process(
                    "-m", "quantal", "study", "--strategies", 2, "--trials", trials, "--out", folder
                )[:2],
            )


def kills():
    rng, killed = np.random.default_rng(0), 0
    with tempfile.TemporaryDirectory() as clean, tempfile.TemporaryDirectory() as interrupted:
        command = ["-m", "quantal", "study", "--strategies", "2", "--trials", "1000000", "--out"]
        process(*command, clean)
        for _ in range(20):
            with subprocess.Popen(
                [sys.executable, *command, interrupted], stdout=subprocess.DEVNULL
            ) as run:
                files = len(os.listdir(interrupted))
                while len(os.listdir(interrupted)) <= max(files, 2) and run.poll() is None:
                    time.sleep(0.01)
                time.sleep(0.4 * rng.random())
                run.kill()
            killed += run.returncode != 0
        process(*command, interrupted)
        show(
            "kills",
            killed,
            "same table",
            pd.read_parquet(clean).equals(pd.read_parquet(interrupted)),
        )


run_sections([cores_and_streaming, memory, kills])
