"""What the report needs on a machine with torch and no network: wheels, and the corpus.

`pack` runs here, beside an installed elocute. `unpack` runs there, and imports nothing of it.
"""

import argparse
import subprocess
import sys
import tarfile
import zipfile
from importlib import metadata
from pathlib import Path

# A GPU machine has the first two. The others are large, and the report does without them.
_LEFT_OUT = {"torch", "numpy", "numba", "av"}
_PLATFORMS = ("manylinux_2_28_x86_64", "manylinux_2_17_x86_64", "manylinux2014_x86_64")


def _needs(name: str) -> set[str]:
    from packaging.requirements import Requirement

    direct = (Requirement(line) for line in metadata.requires(name) or ())
    names = {x.name for x in direct if not x.marker or x.marker.evaluate({"extra": ""})} - _LEFT_OUT
    return names.union(*map(_needs, names))


def pack(folder: Path, mboshi: Path, python: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for wheel in folder.glob("*.whl"):
        wheel.unlink()
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", folder]
    command += ["--only-binary=:all:", f"--python-version={python}"]
    command += [f"--platform={platform}" for platform in _PLATFORMS]
    pinned = {f"{name}=={metadata.version(name)}" for name in _needs("elocute")}
    subprocess.run([*command, *sorted(pinned)], check=True)
    with tarfile.open(folder / "mboshi.tar.gz", "w:gz", dereference=True) as archive:
        for name in ("train.jsonl", "train"):
            archive.add(mboshi / name, f"mboshi/{name}")


def unpack(folder: Path, target: Path) -> None:
    """A package that is installed already stays as it is."""
    for wheel in folder.glob("*.whl"):
        try:
            metadata.version(wheel.name.partition("-")[0])
        except metadata.PackageNotFoundError:
            with zipfile.ZipFile(wheel) as files:
                files.extractall(target)
    with tarfile.open(folder / "mboshi.tar.gz") as archive:
        archive.extractall(target, filter="data")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=("pack", "unpack"))
    parser.add_argument("bundle", type=Path)
    parser.add_argument("folder", type=Path, help="Mboshi's, or the one to unpack into")
    parser.add_argument("--python", default="3.12", help="the GPU machine's version")
    options = parser.parse_args()
    if options.action == "pack":
        pack(options.bundle, options.folder, options.python)
    else:
        unpack(options.bundle, options.folder)
