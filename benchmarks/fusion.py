"""What an n-gram model costs: whole transcriptions of audio in memory, with it and without."""

import argparse
from pathlib import Path

import elocute
from benchmarks.parakeet import compare
from elocute.data.audio.recordings import FileRecording
from elocute.data.corpus.corpus import Corpus
from elocute.speech.search.options import DecodeOptions


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fusion", description=__doc__)
    parser.add_argument("model")
    parser.add_argument("corpus", type=Path)
    parser.add_argument("lm", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--beam", action="store_true", help="time the beam that --lm implies too")
    options = parser.parse_args()
    model = elocute.load(options.model, device="auto")
    rate = model.sample_rate
    examples = Corpus([options.corpus]).sample(256)
    clips = [FileRecording.of(x).read(rate) for x in examples]
    fused = DecodeOptions(lm=options.lm, lm_weight=0.3)
    searches = {"greedy": DecodeOptions(beam=1), "greedy, fused": fused | {"beam": 1}}
    searches |= {"beam, fused": fused} if options.beam else {}
    contenders = {name: lambda x=x: model.transcribe(clips, **x) for name, x in searches.items()}
    compare("search", contenders, model.device.type, options.rounds)


if __name__ == "__main__":
    main()
