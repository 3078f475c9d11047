from collections.abc import Iterator, Mapping
from typing import Any

from elocute.cli import options
from elocute.runtime.lifetime import importing
from elocute.runtime.messages import printable, show_json


def _validation(record: Mapping[str, Any]) -> str:
    from elocute.scoring.evaluation import format_scores

    scores = {key: x for key, x in record.items() if key.startswith("valid_") and x is not None}
    when = f", at step {record['step']:,}" if "step" in record else ""
    return format_scores(scores) + when


def _rows(facts: Mapping[str, Any]) -> Iterator[tuple[str, object]]:
    for key, value in (facts["components"] | facts.get("settings", {})).items():
        yield key.removesuffix(".kind"), value
    yield "weights", f"{sum(facts['weights'].values()):,}"
    for part, size in facts["weights"].items():
        yield f"  {part}", f"{size:,}"
    yield "files", ", ".join(facts["files"]) or "none"
    if "checkpoints" in facts:
        steps = ", ".join(map(str, facts["checkpoints"][-10:])) or "none yet"
        yield "checkpoints", f"{steps} ({'complete' if facts['complete'] else 'unfinished'})"
    if facts.get("started_from"):
        yield "started from", ", ".join(facts["started_from"])
    for key in ("last_validation", "best_validation"):
        if facts.get(key):
            yield key.replace("_", " "), _validation(facts[key])
    for key in ("converted_from", "recipe"):
        if facts.get(key):
            yield key.replace("_", " "), facts[key]
    if "license" in facts:
        yield "licence", facts["license"] or "not stated"
    if facts.get("written_by"):
        yield "written by", f"elocute {facts['written_by']}"


def command(
    model: options.Model, as_json: options.Json = False, plugins: options.Plugins = None
) -> None:
    """Say what a model is, how large, and how far it has trained."""
    with importing():
        from elocute.api.info import info
        from elocute.run.report.outcome import Outcome

    facts = info(model)
    if as_json:
        show_json(facts)
        return
    rows = list(_rows(facts))
    width = max(len(label) for label, _ in rows)
    print(printable(facts["name"]))
    for label, value in rows:
        print(printable(f"  {label:<{width}}  {value}"))
    for line in Outcome.model_validate(facts.get("outcome", {})).lines():
        print(line)
