"""Settings that are valid, but that another setting leaves without effect."""

from collections.abc import Iterable, Iterator

from elocute.config.building import Builder
from elocute.config.draft import Author, Setting
from elocute.config.keys import Entry, task_prefix


def idle_keys(entries: list[Entry]) -> dict[str, str]:
    """The keys that have no effect, each with the reason."""
    values = {entry.key: entry.value for entry in entries}
    reasons: dict[str, str] = {}
    for entry in entries:
        for need in entry.needs:
            value = values.get(task_prefix(entry.key) + need.key, values.get(need.key))
            if not need.holds(value):
                reasons.setdefault(entry.key, need.reason or f"{need.key} is {value}")
    return reasons


def idle_settings(
    settings: Iterable[Setting], builder: Builder, entries: list[Entry]
) -> Iterator[str]:
    """Says why, for each of the user's settings that is off its default and yet changes nothing."""
    idle = idle_keys(entries)
    by_key = {entry.key: entry for entry in entries}
    reasons = {setting.spelling: reason for setting, reason in builder.dropped}
    of_tasks = {key: x for key, x in builder.deciding.items() if task_prefix(key)}
    harmless = set()
    for key, setting in builder.deciding.items():
        if key not in by_key:
            reasons[setting.spelling] = "the model has no such part"
        elif key in idle and not by_key[key].is_default:
            reasons[setting.spelling] = idle[key]
        else:  # a top-level key stands for each task's, and one that counts is enough
            harmless.add(setting.spelling)
    for spelling, setting in {x.spelling: x for x in settings}.items():
        if setting.author is not Author.USER or spelling in harmless:
            continue
        # A key of the top level is the default for each task.
        for_tasks = [x for key, x in of_tasks.items() if key == task_prefix(key) + setting.key]
        if spelling in reasons:
            yield f"{spelling} has no effect, since {reasons[spelling]}"
        elif for_tasks and all(task_prefix(x.spelling) for x in for_tasks):
            yield f"{spelling} has no effect, since every task sets its own"
