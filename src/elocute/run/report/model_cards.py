"""An export's README: what the model is, what it learnt from, its scores and its licence."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import yaml
from torch import nn

from elocute import __version__
from elocute.config.keys import settings_of
from elocute.run.report.outcome import Outcome, outcome_of
from elocute.run.report.results import kept_results
from elocute.run.report.sharing import PRIVATE_OPTIONS, corpus_names, describe_options, last_name
from elocute.run.report.tables import group_table
from elocute.runtime.messages import printable
from elocute.scoring.evaluation import format_scores
from elocute.speech.asr.recognizer import Recognizer
from elocute.store.folder import RunFolder
from elocute.task.origin import Origin, origin_of

_SIGNATURE = "<!-- Written by elocute export. -->"
_NAMES = ("README.md", "MODEL_CARD.md")
_MARKUP = re.compile(r"([\\`*_\[\]<>|&~#!$])")
_HUB_LANGUAGE = re.compile("(?!q[a-t][a-z])[a-z]{2,3}")  # ISO 639, but for its local codes
_PIPELINES = {
    "asr": "automatic-speech-recognition",
    "pretrain": "fill-mask",
    "classify_text": "text-classification",
    "tag_text": "token-classification",
    "punctuate": "token-classification",
    "answer": "question-answering",
    "classify_audio": "audio-classification",
}
_HUB_LIBRARIES = {
    "hf": "transformers",
    "ctranslate2": "ctranslate2",
    "nemo": "nemo",
    "onnx": "onnx",
}


def _escape(text: object) -> str:
    """So that Markdown, and HTML within it, shows the text as it is."""
    return _MARKUP.sub(r"\\\1", printable(str(text)))


def _table(head: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    lines = [f"| {' | '.join(map(_escape, row))} |" for row in (head, *rows)]
    lines.insert(1, "|---" * len(head) + "|")
    return "\n".join(lines)


def _bases(origin: Origin) -> list[str]:
    """The models on the hub that it comes from, each with its commit."""
    run = RunFolder(origin.run)
    if not run.exists():
        return [origin.pinned] if origin.pinned else []
    job = run.last_job()
    names = [*(job.get("started_from") or ()), job.get("converted_from") or ""]
    return [name for name in names if re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?@[0-9a-f]{40}", name)]


def _measured(origin: Origin) -> Iterator[tuple[str, str, str]]:
    """The data, the options and the scores, of just the weights that are exported."""
    run = RunFolder(origin.run)
    if not run.exists():
        return
    prefix = f"valid_{origin.task}/" if origin.task else "valid_"
    for record in run.scores(run.reporting_job()):
        scores = {
            key.removeprefix(prefix): x
            for key, x in record.items()
            if key.startswith(prefix) and x is not None
        }
        if (record["step"],) == origin.steps and scores:
            yield "Validation data", "", format_scores(scores)
    for result in kept_results(run):
        if result.scores and (result.task, result.steps) == (origin.task, origin.steps):
            data = result.data or "Validation data"
            yield data, result.options, format_scores(result.scores.metrics)
            for kind, parts in result.scores.parts.items():
                for name, _, text in group_table(kind, parts)[1:]:
                    yield f"{data}: the {kind} {name}", result.options, text


def _usual_head(origin: Origin) -> str | None:
    """The one that validation decodes with."""
    settings = settings_of(origin.config)
    return settings.get("decode.head") or settings.get("model.head.kind")


def _before_and_after(outcome: Outcome, is_validated_head: bool) -> str:
    table = outcome.table() if is_validated_head else None
    blocks = [_table(table[0], table[1:])] if table else []
    blocks += map(_escape, outcome.notes)
    return "".join(f"{block}\n\n" for block in ["## Training", *blocks]) if blocks else ""


def _scores(origin: Origin, head: str | None) -> Iterator[tuple[str, str, str]]:
    """Those of the exported head, each with all that it was decoded with."""
    settings = settings_of(origin.config)
    usual_head = _usual_head(origin)
    of_run = {key: settings.get(f"decode.{key}") or None for key in ("beam", *PRIVATE_OPTIONS)}
    if of_run["beam"] == 1:
        del of_run["beam"]
    for data, options, scores in _measured(origin):
        given = dict(option.partition("=")[::2] for option in options.split())
        if given.get("head", usual_head) == (head or usual_head):
            others = describe_options({key: x for key, x in of_run.items() if key not in given})
            yield data, f"{others} {options}".strip(), scores


def _facts(model: nn.Module, bases: list[str]) -> Iterator[tuple[str, object]]:
    origin = origin_of(model)
    settings = settings_of(origin.config)
    yield "Task", origin.config.task
    for key, value in settings.items():
        if re.fullmatch(r"(features|model(\.\w+)?)\.kind", key):
            yield key.split(".")[-2].capitalize(), value
    yield "Parameters", f"{sum(x.numel() for x in model.parameters()):,}"
    if rate := getattr(model, "sample_rate", None):
        yield "Audio", f"{rate:,} Hz, mono"
    if isinstance(model, Recognizer):
        for language, code in model.tokenizer.stand_ins.items():
            yield f"For {language}, other runtimes must ask for", code
    if start := ", ".join(bases) or last_name(origin.config.model.init or ""):
        yield "Started from", start
    yield "Training data", corpus_names(origin.config.data.train) or "Not recorded"
    if any(origin.steps):
        yield "Checkpoint", "step " + ", averaged with ".join(f"{x:,}" for x in origin.steps)


def model_card(model: nn.Module, format: str, license: str | None, head: str | None = None) -> str:
    """With the header that Hugging Face's hub reads."""
    origin = origin_of(model)
    bases = _bases(origin)
    outcome = outcome_of(origin)
    header = {
        "license": license,
        "language": [code for code in outcome.languages if _HUB_LANGUAGE.fullmatch(code)],
        "base_model": [name.partition("@")[0] for name in bases],
        "library_name": _HUB_LIBRARIES.get(format),
        "pipeline_tag": _PIPELINES.get(origin.config.task),
        "tags": ["elocute"],
    }
    front_matter = yaml.safe_dump({key: x for key, x in header.items() if x}, sort_keys=False)
    facts = _table(["", ""], [*_facts(model, bases), *outcome.facts()])
    training = _before_and_after(outcome, head in (None, _usual_head(origin)))
    rows = dict.fromkeys(_scores(origin, head))
    scores = _table(["Data", "Options", "Scores"], rows) if rows else "None were measured."
    terms = _escape(license) if license else "None is stated; `elocute export --license` states one"
    return (
        f"---\n{front_matter}---\n{_SIGNATURE}\n\n"
        f"# {_escape(origin.short_name.partition('@')[0])}\n\n"
        f"Exported as {_escape(format)} by elocute {__version__}. `export.json` has the details."
        f"\n\n{facts}\n\n{training}"
        f"## Scores\n\nThese are of the model in PyTorch.\n\n{scores}\n\n"
        f"## Licence\n\n{terms}. The terms of the training data, and of any model that this one "
        "started from, may apply too.\n"
    )


def card_name(folder: Path) -> str | None:
    """One that overwrites nothing that a person wrote."""
    for name in _NAMES:
        if not (folder / name).exists() or _SIGNATURE.encode() in (folder / name).read_bytes():
            return name
    return None
