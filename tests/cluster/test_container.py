"""What a container is like: another user, no home, a read-only install and a small /dev/shm."""

import os
import shutil
import subprocess

import pytest

from tests.cluster.hosts import ELOCUTE, need_namespaces
from tests.corpora import SMALL_MODEL
from tests.engine.toy import saved_steps

NOBODY_IN_PARTICULAR = 54321


def in_container(folder, *command, shared_memory="64m"):
    """The user may read what root may, since Python and pytest's folders can be in root's home."""
    need_namespaces()
    if not shutil.which("setpriv"):
        pytest.skip("needs setpriv, from util-linux")
    os.chown(folder, NOBODY_IN_PARTICULAR, NOBODY_IN_PARTICULAR)
    script = f'mount -t tmpfs -o size={shared_memory} tmpfs /dev/shm && exec "$@"'
    user = [f"--{kind}={NOBODY_IN_PARTICULAR}" for kind in ("reuid", "regid")]
    user += ["--clear-groups", "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    return subprocess.run(
        ["unshare", "--mount", "sh", "-c", script, "sh", "setpriv", *user, *map(str, command)],
        env={"PATH": os.environ["PATH"], "TMPDIR": str(folder), "OMP_NUM_THREADS": "1"},
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=600,
    )


@pytest.mark.thorough
def test_training_with_workers_and_a_cache_just_works(tmp_path, manifest):
    settings = [f"data.train={manifest}", *SMALL_MODEL, "data.workers=2", "data.cache=true"]
    command = [*ELOCUTE, "train", "conformer-tiny", *settings, "train.max_steps=20", "--out", "run"]
    done = in_container(tmp_path, *command, shared_memory="64k")  # less than one batch
    assert done.returncode == 0, done.stderr
    assert "warning" not in done.stderr.lower()
    assert saved_steps(tmp_path / "run") == [20]
    assert any(tmp_path.glob("elocute-cache-*/features/*/*/*"))
