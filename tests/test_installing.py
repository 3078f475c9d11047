"""A clean environment, away from the checkout and with no compiler, runs the demo."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]


def wheel(folder):
    build = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", folder, ROOT]
    subprocess.run(build, check=True)
    return f"{next(folder.glob('*.whl'))}[demo]"


def git_url(_):
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git clone")
    return f"elocute[demo] @ git+file://localhost{ROOT.resolve()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_demo_runs_and_learns(tmp_path, source):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    programs = tmp_path / "env/bin"
    clean = {key: x for key, x in os.environ.items() if key != "PYTHONPATH"}
    install = [programs / "pip", "install", "--quiet", "-c", ROOT / "constraints.txt"]
    subprocess.run([*install, source(tmp_path)], check=True, cwd=tmp_path, env=clean)

    def run(*arguments):
        alone = clean | {"PATH": str(programs)}
        command = [programs / "elocute", *arguments]
        return subprocess.run(command, cwd=tmp_path, env=alone, capture_output=True, text=True)

    demo = run("demo")
    assert (demo.returncode, "synthetic" in demo.stdout) == (0, True), demo.stderr
    assert float(re.search(r"^WER ([\d.]+)%$", demo.stdout, re.MULTILINE)[1]) <= 10
    refusal = run("export", "runs/demo", "--format", "onnx", "--out", "out").stderr
    assert (refusal.count("\n"), "pip install 'elocute[onnx]'" in refusal) == (1, True)
