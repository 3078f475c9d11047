"""Prints pip constraints that hold each dependency at its lower bound in pyproject.toml.

The argument lists the extras, as `hub,onnx`. An extra's bound replaces that of the base install.
"""

import re
import sys
import tomllib
from pathlib import Path

if __name__ == "__main__":
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    requirements = project["dependencies"]
    for extra in sys.argv[1].split(","):
        requirements += project["optional-dependencies"][extra]
    bounds = dict(re.match(r"([\w-]+)>=([\d.]+)", line).groups() for line in requirements)
    bounds["torch"] += ".*"  # conda-forge does not build every patch
    for name, version in bounds.items():
        print(f"{name}=={version}")
