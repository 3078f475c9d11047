"""What an exporter is."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from elocute.config.components import EXPORTERS
from elocute.config.registry import Registry
from elocute.exporters.comparison import Findings
from elocute.task.config import TaskConfig

QUANTIZATIONS = ("int8", "int8-static", "float16")
SECONDS_REFUSAL = (
    "--seconds is for audio classifiers in litert and mediapipe; the rest take any length"
)


class ExportOptions(NamedTuple):
    """What `elocute export` was asked for, beside the format."""

    int8: bool = False
    seconds: float | None = None
    """Of the audio input, where shapes are fixed."""
    float16: bool = False
    calibration: Sequence[Any] = ()
    """Texts or recordings. If there are any, activations are to be int8 too."""


class Exporter:
    """Writes one format. Its registered name is what `--format` takes."""

    registry: ClassVar[Registry] = EXPORTERS
    has_fixed_shapes: ClassVar[bool] = False
    """Whether the format takes `--seconds`."""
    quantizations: ClassVar[tuple[str, ...]] = ("int8",)
    """What it takes as `--quantize`, of "int8", "int8-static" and "float16"."""
    main_files: ClassVar[tuple[str, ...]] = ()
    """Files that it always writes. One that may not be replaced is then refused before the work."""

    def write(
        self, model: Any, config: TaskConfig, folder: Path, options: ExportOptions
    ) -> Findings:
        """Fills an empty folder, or raises an `ElocuteError` that says why it cannot."""
        raise NotImplementedError
