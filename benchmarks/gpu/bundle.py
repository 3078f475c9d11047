"""What the report needs on a machine with torch and no network: wheels, and the corpus.

`pack` runs here, beside an installed elocute. `unpack` runs there, and imports nothing of it.
"""

import argparse
import io
import json
import subprocess
import sys
import tarfile
import zipfile
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # the other machine may have it only in the bundle
    from packaging.requirements import Requirement

MOST_MIB = 55  # with the checkout's tracked files
# A GPU machine has the first two. The others are large, and the report does without them.
_LEFT_OUT = {"torch", "numpy", "numba", "av", "huggingface-hub", "pygments", "python-calamine"}
_PLATFORMS = ("manylinux_2_28_x86_64", "manylinux_2_17_x86_64", "manylinux2014_x86_64")
_UNUSED_MODELS = (".jit", ".onnx")  # silero-vad has its weights in five forms
_EVERY = 5  # one utterance in so many is left out
_REQUIREMENTS = "requirements.txt"


def _key(name: str) -> str:
    return name.lower().replace("_", "-")


def _wanted(lines: Iterable[str]) -> Iterator["Requirement"]:
    from packaging.requirements import Requirement

    for requirement in map(Requirement, lines):
        applies = not requirement.marker or requirement.marker.evaluate({"extra": ""})
        if applies and _key(requirement.name) not in _LEFT_OUT:
            yield requirement


def _needs(name: str) -> set[str]:
    names = {_key(x.name) for x in _wanted(metadata.requires(name) or ())}
    return names.union(*map(_needs, names))


def _drop_unused_models(wheel: Path) -> None:
    with zipfile.ZipFile(io.BytesIO(wheel.read_bytes())) as old, zipfile.ZipFile(wheel, "w") as new:
        for member in old.infolist():
            if not member.filename.endswith(_UNUSED_MODELS):
                new.writestr(member, old.read(member))


def _pack_corpus(mboshi: Path, file: Path) -> None:
    lines = (mboshi / "train.jsonl").read_bytes().splitlines(keepends=True)
    del lines[::_EVERY]
    manifest = tarfile.TarInfo("mboshi/train.jsonl")
    manifest.size = sum(map(len, lines))
    with tarfile.open(file, "w:gz", dereference=True) as archive:
        archive.addfile(manifest, io.BytesIO(b"".join(lines)))
        for name in (json.loads(line)["audio_filepath"] for line in lines):
            archive.add(mboshi / name, f"mboshi/{name}")


def _check_size(folder: Path) -> None:
    root = Path(__file__).parents[2]
    listed = subprocess.run(["git", "ls-files", "-z"], cwd=root, capture_output=True, text=True)
    files = [*folder.iterdir(), *(root / name for name in listed.stdout.split("\0"))]
    mib = sum(file.stat().st_size for file in files if file.is_file()) / 2**20
    print(f"The bundle and the tracked files come to {mib:.1f} MiB.")
    if mib >= MOST_MIB:
        sys.exit(f"They must stay under {MOST_MIB} MiB; leave more out in {__file__}.")


def pack(folder: Path, mboshi: Path, python: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for wheel in folder.glob("*.whl"):
        wheel.unlink()
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", folder]
    command += ["--only-binary=:all:", f"--python-version={python}"]
    command += [f"--platform={platform}" for platform in _PLATFORMS]
    pinned = {f"{name}=={metadata.version(name)}" for name in _needs("elocute") | {"packaging"}}
    subprocess.run([*command, *sorted(pinned)], check=True)
    _drop_unused_models(next(folder.glob("silero_vad-*.whl")))
    (folder / _REQUIREMENTS).write_text("\n".join(metadata.requires("elocute") or ()))
    _pack_corpus(mboshi, folder / "mboshi.tar.gz")
    _check_size(folder)


def _is_installed(requirement: "Requirement") -> bool:
    try:
        return requirement.specifier.contains(metadata.version(requirement.name), prereleases=True)
    except metadata.PackageNotFoundError:
        return False


def unpack(folder: Path, target: Path) -> None:
    """A package that the machine has stays in use, if its version will do."""
    wheels = {_key(wheel.name.partition("-")[0]): wheel for wheel in folder.glob("*.whl")}
    sys.path.append(str(wheels["packaging"]))
    waiting = list(_wanted((folder / _REQUIREMENTS).read_text().splitlines()))
    while waiting:
        requirement = waiting.pop()
        if _is_installed(requirement) or not (wheel := wheels.pop(_key(requirement.name), None)):
            continue
        with zipfile.ZipFile(wheel) as files:
            files.extractall(target)
        (distribution,) = metadata.distributions(path=[str(wheel)])
        waiting += _wanted(distribution.requires or ())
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
