"""The keys that say how a tuned model keeps what its source could do."""

from typing import Annotated

from elocute.config.marks import FIXED, FREE, ORDER, START, Needs
from elocute.config.section import Fraction, OneOrMore, Positive, Section

FOLDER = "replay"  # in a task's folder, for what the source made of the data


class KeepConfig(Section):
    """The keys under `keep`. Fine-tuning chooses most of them, and `train.blend` too."""

    knowledge: Annotated[bool, START] = True
    """Fine-tuning keeps what the source could do. If false, it is for the new data alone."""
    style: Annotated[bool, FIXED] = False
    """The model goes on writing capitals and punctuation where the transcripts lack them."""
    rehearsal: Annotated[Fraction, ORDER] = 0.0
    """Whisper: how often an utterance gives way to a clip on which the model must answer as its
    source does."""
    strength: Annotated[Positive, FREE, Needs("rehearsal")] = 1.0
    """Multiplies the loss on those clips."""
    languages: Annotated[list[str], OneOrMore, ORDER, Needs("rehearsal")] = []
    """Languages of the training data that the source is good at. They give clips too."""
    replay: Annotated[Fraction, ORDER, Needs("data.general")] = 0.25
    """The share of the steps that train on `data.general`. At 0, it is only scored."""
