"""A model's name on the Hugging Face hub -> its files. A name may end in `@revision`."""

from pathlib import Path

from elocute.importers.folders import descriptive_files, weight_files
from elocute.io.hub import Repository, repository_named
from elocute.runtime.errors import ElocuteError


def describe(name: str) -> Repository:
    """Downloads its card, configs and tokenizer, which tell whether its weights are of use."""
    repository = repository_named(name)
    repository.fetch_all(descriptive_files(repository.files))
    return repository


def download(name: str) -> Path:
    """With its weights. The folder that it is in is named after its commit."""
    repository = describe(name)
    repository.fetch_all(weight_files(repository.files))
    if not repository.folder:
        raise ElocuteError(f"{name} has no files that transformers would load")
    return repository.folder


def download_file(name: str, file: str) -> Path:
    return repository_named(name).fetch(file)
