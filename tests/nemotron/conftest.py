import pytest

from tests.nemotron.models import AS_PUBLISHED, ENCODER, write_nemotron


@pytest.fixture(scope="session")
def english(made_once):
    return made_once("nemotron-english", lambda folder: write_nemotron(folder, False))


@pytest.fixture(scope="session")
def multilingual(made_once):
    def make(folder):
        write_nemotron(folder, True, encoder=ENCODER | AS_PUBLISHED)

    return made_once("nemotron-multilingual", make)
