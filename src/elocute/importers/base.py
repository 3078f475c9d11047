"""What an importer is, and finding the one for a name."""

import dataclasses
import fnmatch
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, NoReturn, Self

from elocute.config.components import IMPORTERS
from elocute.config.registry import Registry
from elocute.importers import folders, foreign, hub
from elocute.importers.accounting import check_config
from elocute.importers.cards import stated_license
from elocute.importers.source import Source, Tensors
from elocute.importers.torch_files import read_torch_file
from elocute.io.hub import Repository
from elocute.io.json_files import read_json_object
from elocute.io.paths import expand_home, is_local_model
from elocute.runtime.errors import ElocuteError, listing

# The first BERTs' configs state no type.
_BERT_KEYS = {"hidden_size", "num_hidden_layers", "intermediate_size"}


@dataclasses.dataclass
class ModelPath:
    """A path that may hold a model. What several importers need of it is read once."""

    name: str
    """As the user gave it."""
    path: Path
    """The file or folder. For a hub name, the folder that it was downloaded to."""
    with_progress: bool = False
    """Whether the optimizer's state is wanted too."""
    language: str | None = None
    """The one that is wanted, of a model with other weights for each."""
    repository: Repository | None = None
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """Those of the run that starts from it, if there is one."""

    def on_hub(self) -> Self:
        """The model of this name there. Its weights wait until an importer reads them."""
        repository = hub.describe(self.name)
        path = repository.folder or self.path
        return dataclasses.replace(self, path=path, repository=repository)

    @functools.cached_property
    def files(self) -> list[str]:
        """The names in its folder; on the hub, those in subfolders too."""
        if self.repository:
            return self.repository.files
        return sorted(x.name for x in self.path.iterdir()) if self.path.is_dir() else []

    def fetch(self, file: str) -> Path:
        """A file of its folder. From the hub, only the usual ones come without this."""
        return self.repository.fetch(file) if self.repository else self.path / file

    @functools.cached_property
    def config(self) -> dict[str, Any]:
        """The `config.json` of a Hugging Face folder."""
        return read_json_object(self.path / folders.CONFIG_FILE)

    @functools.cached_property
    def model_type(self) -> str | None:
        """That of a Hugging Face folder; None for anything else."""
        if folders.CONFIG_FILE not in self.files or not folders.weight_files(self.files):
            return None
        if foreign.is_of_mlx(self.config):
            return None
        usual = "bert" if self.config.keys() & _BERT_KEYS else None
        stated = self.config.get("model_type", usual)
        return None if stated is None else str(stated)

    def read_tensors(self, *overlays: str) -> Tensors:
        """A Hugging Face folder's weights, and over them those in the files that are named.

        An importer calls it after its checks of the config, so that a refusal costs no download.
        """
        check_config(self.name, self.config)
        tensors = folders.read_weights(self.files, self.fetch)
        for file in overlays:
            tensors |= folders.tensors_in(self.fetch(file))
        return tensors

    @functools.cached_property
    def torch_file(self) -> Any:
        """What `torch.save` or safetensors wrote in this file."""
        return read_torch_file(self.path)


class Importer:
    """Reads one kind of checkpoint. Users' importers are asked before the built-in ones."""

    registry: ClassVar[Registry] = IMPORTERS

    def recognizes(self, model: ModelPath) -> bool:
        """Whether `model.path` is of this kind."""
        raise NotImplementedError

    def read(self, model: ModelPath) -> Source:
        """Its weights under elocute's names, with the settings that they call for."""
        raise NotImplementedError


def _importer_for(model: ModelPath) -> Importer | None:
    importers = (kind() for kind in IMPORTERS.in_order_of_trial())
    return next((importer for importer in importers if importer.recognizes(model)), None)


def _refuse(model: ModelPath) -> NoReturn:
    name, has_config = model.name, folders.CONFIG_FILE in model.files
    if model.model_type:
        raise ElocuteError(
            f"{name} is a {model.model_type} model, which none of the importers takes "
            f"({', '.join(IMPORTERS.names())})"
        )
    foreign.refuse_folder(name, model.files, model.config if has_config else {})
    if folders.weight_files(model.files):
        raise ElocuteError(
            f"{name} has weights, but no config.json that states their model_type; put the one "
            "that they were saved with beside them"
        )
    in_subfolders = (f"{x.parent.name}/{x.name}" for x in model.path.glob("*/*config.json"))
    files = {*model.files, *in_subfolders}
    within = {x.rpartition("/")[0] for x in fnmatch.filter(files, "*/*config.json")}
    within.update(fnmatch.filter(files, "*.pt"))
    verb = "Download" if model.repository else "Give"
    choices = f". {verb} one of these in it:{listing(sorted(within))}" if within else ""
    raise ElocuteError(
        f"{name} holds no run, and no checkpoint of TensorFlow's, Paddle's, NeMo's or Hugging "
        f"Face's{choices}"
    )


def import_model(model: ModelPath) -> Source:
    """By the first importer that knows its kind."""
    if model.repository and IMPORTERS.plugin_names():
        # Users' importers read the weights from the folder.
        model.repository.fetch_all(folders.weight_files(model.files))
    importer = _importer_for(model) or _refuse(model)
    source = importer.read(model)
    source.license = source.license or stated_license(model.path)
    if model.repository:
        source.pinned = model.repository.pinned
    return source


def read_source(
    name: str,
    with_progress: bool = False,
    language: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Source:
    """`name` is a path or, failing that, a name on the hub."""
    model = ModelPath(name, expand_home(name), with_progress, language, settings=settings or {})
    of_users = (IMPORTERS.get(kind)() for kind in IMPORTERS.plugin_names())
    is_local = is_local_model(model.path) or any(x.recognizes(model) for x in of_users)
    return import_model(model if is_local else model.on_hub())
