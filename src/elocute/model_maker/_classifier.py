"""What the text and audio classifiers share: a dataset in memory, and a model that is a run."""

import json
import random
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from elocute.api.evaluate import evaluate
from elocute.api.export import export
from elocute.config.draft import Author
from elocute.io.outputs import RECORD_FILE, Outputs, write_output
from elocute.model_maker._hparams import BaseHParams, settings_of
from elocute.model_maker.quantization import QuantizationConfig
from elocute.run.inputs import model_files
from elocute.run.launch import run_training
from elocute.run.loading import load, origin_of
from elocute.run.report.model_cards import card_name
from elocute.run.resolve.drafting import draft_of
from elocute.runtime.devices import preserved_random_state
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log
from elocute.store.folder import RunFolder
from elocute.task.evaluation import Evaluation

_FORMATS = {".tflite": "mediapipe", ".onnx": "onnx"}


class LabelledData:
    _input_key: str

    def __init__(self, pairs: list[tuple[str, str]], label_names: list[str] | None = None) -> None:
        """Each pair is an input and its label."""
        self._pairs = pairs
        self.label_names = label_names or sorted({label for _, label in pairs})

    @classmethod
    def _shuffled(cls, pairs: list[tuple[str, str]], shuffle: bool) -> Self:
        """Always into the same order, so that a script splits alike each time and can resume."""
        return cls(random.Random(0).sample(pairs, len(pairs)) if shuffle else pairs)

    def __len__(self) -> int:
        return len(self._pairs)

    @property
    def size(self) -> int:
        return len(self)

    @property
    def num_classes(self) -> int:
        return len(self.label_names)

    def split(self, fraction: float) -> tuple[Self, Self]:
        """The first `fraction` of the examples, and the rest."""
        if not 0 < fraction < 1:
            raise ValueError(f"the fraction must lie between 0 and 1, and is {fraction}")
        cut = int(len(self) * fraction)
        kind = type(self)
        return kind(self._pairs[:cut], self.label_names), kind(self._pairs[cut:], self.label_names)

    def _write(self, path: Path) -> Path:
        lines = (json.dumps({self._input_key: x, "label": label}) for x, label in self._pairs)
        write_output(path, "".join(f"{line}\n" for line in lines))
        return path


class Classifier:
    def __init__(self, export_dir: str | Path) -> None:
        """Opens one that `create` has made."""
        self._folder = Path(export_dir)
        self.run = self._folder / "run"
        self._model = load(self.run, device="auto")

    @classmethod
    def _loaded(cls, run: str | Path, export_dir: str | Path) -> Self:
        classifier = cls.__new__(cls)
        classifier._folder, classifier.run = Path(export_dir), Path(run)
        classifier._model = load(run, device="auto")
        return classifier

    @classmethod
    def _trained(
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
        with preserved_random_state():
            run_training(draft, RunFolder(folder / "run"))
        return cls(folder)

    def _scored(self, data: LabelledData, batch_size: int) -> Evaluation:
        with tempfile.TemporaryDirectory() as scratch:
            path = data._write(Path(scratch) / "data.jsonl")
            return evaluate(self._model, path, batch_size=batch_size)

    def evaluate(self, data: LabelledData, batch_size: int = 32, return_dict: bool = False) -> Any:
        """[loss, accuracy]; or a dict with those, `f1`, each class's figures and `confusion`."""
        metrics, _, details, _ = self._scored(data, batch_size)
        desired = self._desired_figures(data)
        if return_dict:
            return {**metrics, **desired, **details}
        return [metrics["loss"], metrics["accuracy"], *desired.values()]

    def _desired_figures(self, data: LabelledData) -> dict[str, float]:
        return {}

    def confusion_matrix(self, data: LabelledData, batch_size: int = 32) -> list[list[int]]:
        """A row for each true class."""
        details = self._scored(data, batch_size).details
        if "confusion" not in details:
            raise ValueError("a multi-label model has no confusion matrix")
        return details["confusion"]

    def classify(self, inputs: list[Any]) -> list[Any]:
        """Each input's `label` and `scores`."""
        return self._model.classify(inputs)

    def save_model(self, model_name: str = "saved_model", *, overwrite: bool = False) -> Path:
        """Writes the model alone in `export_dir`, as a run that every command takes."""
        export(self.run, "elocute", self._folder / model_name, overwrite=overwrite)
        return self._folder / model_name

    def _format_for(self, suffix: str) -> str:
        """A model that MediaPipe cannot feed is still of use to LiteRT's interpreter."""
        if _FORMATS[suffix] == "mediapipe":
            try:
                origin_of(self._model).config.mediapipe_model(self._model, None)
            except ElocuteError as error:
                log.warning("%s. This file is in that format, without metadata.", error)
                return "litert"
        return _FORMATS[suffix]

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
        if (suffix := Path(model_name).suffix) not in _FORMATS:
            raise ValueError(
                f"model_name should end in {' or '.join(_FORMATS)}, unlike {model_name!r}"
            )
        if format not in ((None, "mediapipe", "litert") if suffix == ".tflite" else (None, "onnx")):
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
            moves = {
                self._folder / name: file
                for file in Path(scratch).iterdir()
                if (name := renamed.get(file.suffix, file.name)) and name != RECORD_FILE
            }
            Outputs(moves, model_files(self.run), overwrite).move_in(moves)
        report = report.replace(f"{scratch}/model{suffix}", f"{scratch}/{model_name}")
        log.info("%s", report.replace(scratch, str(self._folder)))
        return self._folder / model_name

    def export_labels(
        self, export_dir: str | Path, label_filename: str = "labels.txt", *, overwrite: bool = False
    ) -> None:
        labels = "\n".join(self._model.labels)
        write_output(Path(export_dir) / label_filename, labels, model_files(self.run), overwrite)
