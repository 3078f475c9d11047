import pytest

import elocute
from tests.corpora import LEARNS_TONES, tone_corpus
from tests.parakeet.models import SMALL


@pytest.fixture(scope="session")
def tdt_run(made_once, manifest):
    """A FastConformer whose TDT and CTC heads have learnt the tones."""

    def make(folder):
        data = f"data.train={tone_corpus(folder / 'more', 300, 99)}", f"data.valid={manifest}"
        settings = (
            *SMALL,
            *LEARNS_TONES,
            "train.max_steps=400",
            "optim.name=muon",
            "optim.weight_decay=0.1",
            # Tones need less regularising than the recipe's speech.
            "augment.speeds=[0.9,1.0,1.1]",
            "model.head.predictor.history_dropout=0.3",
            "model.encoder.kernel_size=7",
        )
        elocute.train("fastconformer-tiny", *data, *settings, out=folder / "run")

    return made_once("tdt-run", make) / "run"
