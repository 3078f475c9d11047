"""What an exporter is, and what exporters share."""

import contextlib
import io
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from torch import Tensor

from elocute.config.components import EXPORTERS
from elocute.config.registry import Registry
from elocute.runtime.errors import ElocuteError, gist
from elocute.scoring.evaluation import format_scores
from elocute.task.config import TaskConfig

_TOLERANCE = 2e-3  # of the outputs' largest magnitude, or of 1
_RUINOUS_ERROR = 0.5  # of the outputs' root mean square, or of 1
SCORES_FACT = "validation"
SECONDS_REFUSAL = (
    "--seconds is for audio classifiers in litert and mediapipe; the rest take any length"
)


@dataclass
class Findings:
    """What an exporter has to report."""

    lines: list[str] = field(default_factory=list)
    """Printed for the user."""
    facts: dict[str, Any] = field(default_factory=dict)
    """Stored in `export.json`."""
    shortfall: str | None = None
    """What shows that the export is much worse than its model, if it is."""

    def compare(
        self, name: str, runtime: str, pairs: Sequence[tuple[Any, Tensor]], exact: bool
    ) -> None:
        """Each pair is an output of the runtime's and of PyTorch's."""
        arrays = [(np.asarray(actual), expected.numpy()) for actual, expected in pairs]
        if any(actual.shape != expected.shape for actual, expected in arrays):
            raise ElocuteError(f"{name} gives other shapes in {runtime}, so it is not exported")
        difference = float(np.max([np.abs(a - b).max(initial=0) for a, b in arrays]))
        scale = max(1, *(np.abs(b).max(initial=0) for _, b in arrays if b.dtype.kind == "f"))
        if not difference <= (_TOLERANCE * scale if exact else np.inf):
            raise ElocuteError(
                f"{name} is off by {difference:.2g} in {runtime}, so it is not exported"
            )
        self.lines.append(
            f"{name} in {runtime}: its outputs differ from PyTorch's by at most {difference:.2g}"
        )
        self.facts.setdefault("differences", {})[name] = difference
        if _relative_error(arrays) > _RUINOUS_ERROR:
            self.shortfall = f"{name} is off by {difference:.2g} in {runtime}"

    def report_scores(
        self,
        data: str,
        scores: Mapping[str, dict[str, float]],
        facts: Mapping[str, Any],
        is_much_worse: bool,
    ) -> None:
        """Takes each runtime's metrics. They overrule what `compare` made of random inputs."""
        rates = "; ".join(f"{runtime}: {format_scores(x)}" for runtime, x in scores.items())
        self.lines.append(f"On {data}, {rates}")
        self.facts[SCORES_FACT] = {**facts, **scores}
        self.shortfall = f"on {data}, {rates}" if is_much_worse else None


def _relative_error(pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> float:
    floats = [(a.ravel(), b.ravel()) for a, b in pairs if b.dtype.kind == "f" and b.size]
    if not floats:
        return 0.0
    actual, expected = (np.concatenate(x, dtype=np.float64) for x in zip(*floats, strict=True))
    return float(
        np.linalg.norm(actual - expected) / max(np.linalg.norm(expected), actual.size**0.5)
    )


class ExportOptions(NamedTuple):
    """What `elocute export` was asked for, beside the format."""

    int8: bool = False
    seconds: float | None = None
    """Of the audio input, where shapes are fixed."""
    float16: bool = False
    calibration: Sequence[Any] = ()
    """Texts or recordings. If there are any, activations are to be int8 too."""
    quantize: str | None = None
    """What `--quantize` was given."""
    data: Sequence[Path] = ()
    """Corpora to score the export on, in place of the run's validation data."""


class Exporter:
    """Writes one format. Its registered name is what `--format` takes."""

    registry: ClassVar[Registry] = EXPORTERS
    has_fixed_shapes: ClassVar[bool] = False
    """Whether the format takes `--seconds`."""
    quantizations: ClassVar[tuple[str, ...]] = ("int8",)
    """What it takes as `--quantize`, such as "int8", "int8-static" and "float16"."""
    main_files: ClassVar[tuple[str, ...]] = ()
    """Files that it always writes. One that may not be replaced is then refused before the work."""

    def write(
        self, model: Any, config: TaskConfig, folder: Path, options: ExportOptions
    ) -> Findings:
        """Fills an empty folder, or raises an `ElocuteError` that says why it cannot."""
        raise NotImplementedError


@contextlib.contextmanager
def converting(runtime: str) -> Iterator[None]:
    """Silences another project's converter. Its failure becomes a refusal, with the reason."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            yield
    except (ElocuteError, OSError):
        raise
    except Exception as error:
        reason = gist(error.__cause__ or error, 200)
        raise ElocuteError(f"{runtime} cannot hold this model: {reason}") from error
    finally:
        logging.disable(logging.NOTSET)


def quiet_session(path: Path) -> Any:
    """An ONNX file, opened in ONNX Runtime."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
