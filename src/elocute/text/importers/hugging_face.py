"""BERTs that `transformers` has saved."""

from elocute.importers.base import Importer, ModelPath
from elocute.importers.hub import read_tensors
from elocute.importers.source import Source
from elocute.importers.torch_files import named_tensors
from elocute.text.importers.bert import from_bert
from elocute.text.importers.bert_json import FAMILIES


class BertFolderImporter(Importer):
    def recognizes(self, model: ModelPath) -> bool:
        return model.model_type in FAMILIES

    def read(self, model: ModelPath) -> Source:
        return from_bert(model.name, None, read_tensors(model.path), model.path)


class BertFileImporter(Importer):
    """One file of weights. It takes any file that no other importer does."""

    def recognizes(self, model: ModelPath) -> bool:
        return model.path.is_file()

    def read(self, model: ModelPath) -> Source:
        tensors = named_tensors(model.torch_file, model.path)
        return from_bert(str(model.path), None, tensors, model.path.parent)
