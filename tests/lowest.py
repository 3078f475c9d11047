"""Prints pip constraints that hold each dependency at its lower bound in pyproject.toml."""

import re
import tomllib
from pathlib import Path

if __name__ == "__main__":
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    for requirement in (*project["dependencies"], *extras["demo"], *extras["hub"], *extras["onnx"]):
        name, version = re.match(r"([\w-]+)>=([\d.]+)", requirement).groups()
        patch = ".*" if name == "torch" else ""  # conda-forge does not build every patch
        print(f"{name}=={version}{patch}")
