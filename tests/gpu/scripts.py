"""Runs the scripts that use the simulator, since each needs a process of its own."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

needs_simulator = pytest.mark.skipif(
    sys.platform != "linux" or bool(torch.version.cuda or torch.version.hip),
    reason="needs a build of torch without CUDA, on Linux",
)


def run_script(name, *arguments):
    command = [sys.executable, "-m", f"tests.gpu.{name}", *arguments]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
