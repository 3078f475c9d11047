"""Brings what earlier releases stored up to today's formats, in memory.

A stored config needs no migration: it is read like any other, and old keys are aliases.
"""

from typing import Any

from elocute.config.released import first_release


def migrate_record(record: dict[str, Any]) -> dict[str, Any]:
    """For `run.json`."""
    if record["version"] < 2:  # it did not store its recipe, which was therefore that release's
        release = first_release()
        began_with = {"recipes": release.recipes, "defaults": release.defaults}
        jobs = [
            job | {"layout": job["layout"].replace("shard=", "fsdp=")} if "layout" in job else job
            for job in record["jobs"]
        ]
        record = {"version": 2, "began_with": began_with, "jobs": jobs}
    return record


def migrate_state(state: dict[str, Any]) -> dict[str, Any]:
    """For a checkpoint's `state.json`."""
    if state["version"] < 2:
        state = {"train_step" if key == "learner" else key: x for key, x in state.items()}
        state["version"] = 2
    return state
