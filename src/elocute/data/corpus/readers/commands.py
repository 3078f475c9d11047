"""Audio that a shell command in a corpus writes. It runs only if the user allows that."""

import subprocess
from pathlib import Path
from typing import BinaryIO

from elocute.data.cache.folder import cache_path, cached_file
from elocute.data.corpus.readers.entries import ReadOptions
from elocute.data.corpus.watching import UNKNOWN, WORKING_DIRECTORY, watch
from elocute.runtime.errors import ElocuteError


def expect_consent(origin: str, options: ReadOptions) -> None:
    if not options.allow_commands:
        raise ElocuteError(
            f"{origin} is a shell command. If you trust the file, set data.allow_commands=true, or "
            "give --allow-commands"
        )


def output_of(command: str, origin: str, version: object, options: ReadOptions) -> str:
    """Runs once; the audio is kept until `version` changes."""

    def run(file: BinaryIO) -> None:
        done = subprocess.run(
            command, shell=True, stdin=subprocess.DEVNULL, stdout=file, stderr=subprocess.PIPE
        )
        if done.returncode:
            watch(UNKNOWN)
            said = done.stderr.decode(errors="replace").strip()[-200:]
            raise ValueError(f"the command failed with status {done.returncode}: {said}")

    expect_consent(origin, options)
    output = cached_file(cache_path("commands", version, str(Path.cwd()), command), run)
    watch(WORKING_DIRECTORY)
    watch(output)
    return str(output)
