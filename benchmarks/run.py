"""Run every benchmark in turn. It takes about two hours on two cores."""

import subprocess
import sys
from pathlib import Path

for name in (
    "against_gambit",
    "against_release",
    "against_others",
    "trees",
    "planning",
    "first_answer",
    "doors",
    "throughput",
    "sweeps",
    "accuracy",
    "inference",
    "awkward",
):
    print(f"\n# {name}", flush=True)
    subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py")], check=True)
