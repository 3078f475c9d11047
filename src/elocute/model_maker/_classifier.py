"""What the text and audio classifiers share: a model that is a run."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from elocute.api.evaluate import evaluate
from elocute.api.export import export
from elocute.api.load import load
from elocute.classification.classes import Prediction
from elocute.config.draft import Author
from elocute.exporters.mediapipe import adapt_for_mediapipe
from elocute.io.outputs import RECORD_FILE, Outputs, write_output
from elocute.model_maker._dataset import LabelledData
from elocute.model_maker._hparams import BaseHParams, settings_of
from elocute.model_maker.quantization import QuantizationConfig
from elocute.run.inputs import model_files
from elocute.run.launch import run_training
from elocute.run.report.model_cards import card_name
from elocute.run.resolve.drafting import draft_of
from elocute.runtime.devices import preserve_random_state
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log
from elocute.scoring.evaluation import Evaluation
from elocute.store.folder import RunFolder
from elocute.task.origin import origin_of

_FORMATS = {".tflite": ("mediapipe", "litert"), ".onnx": ("onnx",)}


class Classifier:
    def __init__(self, export_dir: str | Path, run: str | Path | None = None) -> None:
        """Opens one that `create` has made, or else the model in `run`."""
        self._folder = Path(export_dir)
        self.run = Path(run) if run else self._folder / "run"
        self._model: Any = load(self.run, device="auto")

    @classmethod
    def _train(
        cls,
        recipe: str,
        train: LabelledData,
        valid: LabelledData | None,
        hparams: BaseHParams,
        settings: Mapping[str, Any],
        labels: list[str] | None = None,
    ) -> Self:
        if valid is not None and valid.label_names != train.label_names:
            raise ValueError(
                f"the two sets' labels differ: {train.label_names}, {valid.label_names}"
            )
        common = settings_of(hparams, labels or train.label_names, len(train))
        folder = Path(hparams.export_dir)
        common["data.train"] = train._write(folder / "data" / "train.jsonl")
        if valid:
            common["data.valid"] = valid._write(folder / "data" / "valid.jsonl")
        else:
            common["data.valid_fraction"] = 0
        draft = draft_of(recipe)
        draft.update(common | dict(settings), "hparams", author=Author.RUN)
        with preserve_random_state():
            run_training(draft, RunFolder(folder / "run"))
        return cls(folder)

    def _score(self, data: LabelledData, batch_size: int) -> Evaluation:
        with tempfile.TemporaryDirectory() as scratch:
            path = data._write(Path(scratch) / "data.jsonl")
            return evaluate(self._model, path, batch_size=batch_size)

    def evaluate(
        self, data: LabelledData, batch_size: int = 32, return_dict: bool = False
    ) -> list[float] | dict[str, Any]:
        """[loss, accuracy]; or a dict with those, `f1`, each class's figures and `confusion`."""
        metrics, _, details, _ = self._score(data, batch_size)
        desired = self._desired_figures(data)
        if return_dict:
            return {**metrics, **desired, **details}
        return [metrics["loss"], metrics["accuracy"], *desired.values()]

    def _desired_figures(self, data: LabelledData) -> dict[str, float]:
        return {}

    def confusion_matrix(self, data: LabelledData, batch_size: int = 32) -> list[list[int]]:
        """A row for each true class."""
        details = self._score(data, batch_size).details
        if "confusion" not in details:
            raise ValueError("a multi-label model has no confusion matrix")
        return details["confusion"]

    def classify(self, inputs: list[Any]) -> list[Prediction]:
        """Each input's `label` and `scores`."""
        return self._model.classify(inputs)

    def save_model(self, model_name: str = "saved_model", *, overwrite: bool = False) -> Path:
        """Writes the model alone in `export_dir`, as a run that every command takes."""
        export(self.run, "elocute", self._folder / model_name, overwrite=overwrite)
        return self._folder / model_name

    def _format_for(self, suffix: str) -> str:
        """A model that MediaPipe cannot feed is still of use to LiteRT's interpreter."""
        if suffix == ".onnx":
            return "onnx"
        try:
            adapt_for_mediapipe(self._model, origin_of(self._model).config, None)
        except ElocuteError as error:
            log.warning("%s. This file is in that format, without metadata.", error)
            return "litert"
        return "mediapipe"

    def export_model(
        self,
        model_name: str = "model.tflite",
        quantization_config: QuantizationConfig | None = None,
        *,
        format: str | None = None,
        overwrite: bool = False,
    ) -> Path:
        """Writes a `.tflite` file for MediaPipe Tasks in `export_dir`, or an `.onnx` file.

        With `format="litert"`, a `.tflite` file has no metadata, and takes a mask or a length.
        Files that elocute did not write, or that were changed, are replaced only with `overwrite`.
        """
        suffix = Path(model_name).suffix
        if suffix not in _FORMATS:
            raise ValueError(f"model_name should end in .tflite or .onnx, unlike {model_name!r}")
        if format is not None and format not in _FORMATS[suffix]:
            raise ValueError(f"the format {format!r} does not write a {suffix} file")
        options: dict[str, Any] = {}
        if config := quantization_config:
            pairs = config.representative_data._pairs if config.representative_data else []
            examples = [given for given, _ in pairs[: config.quantization_steps]]
            options = {"quantize": config.kind, "calibration": examples}
        Outputs([self._folder / model_name], model_files(self.run), overwrite)
        self._folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
            report = str(export(self.run, format or self._format_for(suffix), scratch, **options))
            renamed = {suffix: model_name, ".md": card_name(self._folder)}
            moves = {}
            for file in Path(scratch).iterdir():
                name = renamed.get(file.suffix, file.name)
                if name and name != RECORD_FILE:
                    moves[self._folder / name] = file
            Outputs(moves, model_files(self.run), overwrite).move_in(moves)
        report = report.replace(f"{scratch}/model{suffix}", f"{scratch}/{model_name}")
        log.info("%s", report.replace(scratch, str(self._folder)))
        return self._folder / model_name

    def export_labels(
        self, export_dir: str | Path, label_filename: str = "labels.txt", *, overwrite: bool = False
    ) -> None:
        labels = "\n".join(self._model.labels)
        write_output(Path(export_dir) / label_filename, labels, model_files(self.run), overwrite)
