"""Scores a model: once, or at each of a run's checkpoints."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from elocute.data.example import clean_text
from elocute.data.phrases import folded_words
from elocute.io.outputs import Outputs
from elocute.io.paths import expand_home
from elocute.io.text import read_lines
from elocute.run.evaluating import Scoring
from elocute.run.following import follow_run
from elocute.run.inputs import recognizer_files
from elocute.run.loading import ModelOrRun, open_model
from elocute.run.precision import precision_of
from elocute.run.report.page import result_page
from elocute.run.report.results import Result, Scores, keep_result, parts_of, source_of
from elocute.run.report.sharing import corpus_names, describe_options
from elocute.run.resolve.drafting import Data, paths_of
from elocute.runtime.errors import ElocuteError
from elocute.scoring.evaluation import Evaluation
from elocute.scoring.groups import group_scores
from elocute.scoring.terms import count_terms, with_term_scores
from elocute.speech.search.hot_words import phrase_and_bonus
from elocute.speech.search.options import check_options
from elocute.store.folder import RunFolder
from elocute.store.metrics_log import Record, to_json
from elocute.task.origin import expect_method, origin_of


def evaluate(
    model: ModelOrRun,
    data: Data | None = None,
    *,
    root: str | Path | None = None,
    allow_commands: bool = False,
    settings: Sequence[str] = (),
    batch_size: int | None = None,
    by: str | None = None,
    keep: bool = False,
    details: str | Path | None = None,
    report: str | Path | None = None,
    audio: bool = False,
    overwrite: bool = False,
    normalize: bool | str = False,
    terms: str | Path | Sequence[str] | None = None,
    **decoding: Any,
) -> Evaluation:
    """Scores a model. The options from `normalize` on are for recognisers.

    Args:
        model: what `load` takes, or what it returned.
        data: as for `train`. If not given, the run's validation data.
        root: where relative audio paths start.
        allow_commands: run the shell commands in the corpus.
        settings: how to read it, such as "data.columns.text=wrd".
        batch_size: examples scored at a time.
        by: a field of the corpus, such as "speaker". `details["groups"]` then scores each value.
        keep: store the scores in the model's run, for its report and model card. The command does.
        details: a file to write, with a JSON line about each example.
        report: a page to write about the scores and the worst examples.
        audio: put the sound of those examples in that page.
        overwrite: replace `details` and `report` even if elocute did not write them, or they
            have been changed.
        normalize: ignore case, punctuation and tags in error rates. "english" uses Whisper's
            English normaliser, as papers do.
        terms: words and phrases, or a file with one on each line. They add the metrics
            `term_recall` and `term_precision`, and `details["terms"]` has each one's counts.
        decoding: `DecodeOptions`. Its `language` also tells how to lower-case.
    """
    if audio and not report:
        raise ElocuteError("--audio is for the page that --report writes")
    paths = [] if data is None else paths_of(data)
    decoding = check_options(decoding)
    scoring = Scoring(paths, decoding, root, allow_commands, settings, normalize, batch_size)
    with (
        Outputs([details, report], recognizer_files(model, decoding), overwrite) as outputs,
        open_model(model, language=decoding.get("language"), may_quantize=True) as module,
    ):
        if terms is not None:
            expect_method(module, "recognize", "--terms", "a recogniser")
            listed, normalize_term = _read_terms(terms), scoring.text_normalizer(module)
        score = scoring.scorer(module)
        outputs.check()  # now that the corpus's files are known
        result = score()
        origin = origin_of(module)
    groups = {"by": by, "groups": group_scores(result.rows, by)} if by else {}
    result = result._replace(details={**result.details, **groups})
    texts = {}
    if details:
        texts[Path(details)] = "".join(f"{to_json(dict(row))}\n" for row in result.rows)
    if keep or report:
        interval = result.details.get("wer_interval")
        precision = None if precision_of(module) == "fp32" else precision_of(module)
        options = {"normalize": normalize or None, **decoding, "precision": precision}
        stored = Result(
            data=corpus_names(paths),
            source=source_of(paths, root, settings),
            options=describe_options(options, settings),
            task=origin.task,
            steps=origin.steps,
            scores=Scores(
                metrics=result.metrics,
                interval=interval,
                parts=parts_of(result.details),
                worst=result.worst,
                **groups,
            ),
        )
        if keep:
            keep_result(stored, origin.run)
        if report:
            texts[Path(report)] = result_page(stored, origin.short_name, audio=audio)
    outputs.write(texts)
    if terms is not None:  # they are private, and are not kept with the run
        pairs = ((row["reference"], row["text"]) for row in result.rows)
        result = with_term_scores(result, count_terms(listed, pairs, normalize_term))
    return result


def _read_terms(terms: str | Path | Sequence[str]) -> list[str]:
    """A list of hot words will do, with its bonuses."""
    name = "terms"
    if isinstance(terms, str | Path):
        name, terms = str(terms), [line for _, line in read_lines(expand_home(Path(terms)))]
    phrases = (clean_text(phrase_and_bonus(line, 0)[0]) for line in terms)
    if not (listed := list(filter(folded_words, phrases))):
        raise ElocuteError(f"{name}: no term is listed; put a word or a phrase on each line")
    return listed


def follow(
    run: str | Path,
    data: Data | None = None,
    *,
    job: str = "evaler",
    device: str = "auto",
    task: str | None = None,
    root: str | Path | None = None,
    allow_commands: bool = False,
    settings: Sequence[str] = (),
    normalize: bool | str = False,
    **decoding: Any,
) -> Iterator[Record]:
    """Yields each checkpoint's scores, oldest first, until the run is complete.

    The scores are filed in the run under `job`, and the trainer deletes no checkpoint that is
    waiting for them. The other options are those of `load` and `evaluate`.
    """
    paths = [] if data is None else paths_of(data)
    decoding = check_options(decoding)
    if "rescore" in decoding or ("lm" in decoding and "lm_weight" not in decoding):
        raise ElocuteError(
            "--follow tunes no weights: it takes no --rescore, and --lm-weight with --lm"
        )
    scoring = Scoring(paths, decoding, root, allow_commands, settings, normalize)
    return follow_run(RunFolder(run), scoring, job, device, task)
