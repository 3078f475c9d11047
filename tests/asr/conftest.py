import pytest


@pytest.fixture
def settings(manifest):
    from tests.corpora import SMALL_MODEL

    return (f"data.train={manifest}", *SMALL_MODEL, "train.max_steps=6")
