"""`run.json` and a checkpoint's `state.json` of any version -> today's."""

from collections.abc import Callable
from pathlib import PurePath
from typing import Any

from elocute.config.trees import flatten, unflatten
from elocute.store.migrations.configs import VERSION, Settings, added_since, migrate_config, renamed

Json = dict[str, Any]


def migrate_record(record: Json, read_config: Callable[[], Settings]) -> Json:
    """`read_config` gives the run's config, in today's keys."""
    version = record["version"]
    if version == VERSION:
        return record
    if version == 1:  # it kept no recipe, but its config has all that one could say
        config = read_config() if record["jobs"] else {}
        files = (file for job in record["jobs"] for file in job.get("config_files", []))
        recipes = {PurePath(file).stem: config for file in files}
        defaults = config
    else:
        began_with = record.get("began_with", {})
        recipes = {name: renamed(x) for name, x in began_with.get("recipes", {}).items()}
        defaults = renamed(began_with.get("defaults", {}))
    return {
        "version": VERSION,
        "began_with": {"recipes": recipes, "defaults": added_since(version) | defaults},
        "jobs": [_migrate_job(job) for job in record["jobs"]],
    }


def _migrate_job(job: Json) -> Json:
    job = job | {key: renamed(job[key]) for key in ("inherited", "chosen") if key in job}
    if "layout" in job:
        job["layout"] = job["layout"].replace("shard=", "fsdp=")
    return job


def migrate_state(state: Json, origin: str) -> Json:
    version = state["version"]
    if version == VERSION:
        return state
    state = {"train_step" if key == "learner" else key: x for key, x in state.items()}
    if "config" in state:  # a converted model has none
        settings = migrate_config(flatten(state["config"]), origin)
        state["config"] = unflatten(added_since(version) | settings)
    return state | {"version": VERSION}
