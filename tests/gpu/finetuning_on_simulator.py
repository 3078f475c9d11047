"""A script that tunes each published family on the simulator, which loads it in half precision."""

import sys
import warnings
from pathlib import Path
from unittest import mock

import elocute
from benchmarks.gpu import families, random_whisper
from elocute.speech.finetune import trial
from tests.gpu.simulator import GPU, HOPPER, simulate_gpu
from tests.llm.models import qwen3_asr_folder
from tests.nemotron.models import write_nemotron
from tests.parakeet.models import word_pieces, write_parakeet
from tests.pretrained.models import wav2vec2_folder
from tests.pretrained.test_w2v_bert import w2v_bert_folder

SHORT_SEARCH = "decode.max_tokens=2", "decode.beam=1"
# What writes each source, and the settings that it needs.
SOURCES = {
    "whisper": (lambda x: random_whisper.write_whisper(x, random_whisper.SMALLEST), SHORT_SEARCH),
    "wav2vec2": (wav2vec2_folder, ()),
    "w2v-bert": (lambda x: w2v_bert_folder(x, add_adapter=True), ()),
    "parakeet": (lambda x: write_parakeet(x, "TDT", word_pieces()), ()),
    "nemotron": (lambda x: write_nemotron(x, has_prompt=True), ("data.languages=en",)),
    "qwen3-asr": (qwen3_asr_folder, SHORT_SEARCH),
}


def main(folder):
    warnings.filterwarnings("ignore", module="triton")
    settings = f"data.train={families.write_inputs(folder)['speech']}", "data.workers=0"
    settings += "data.batch_size=2", "train.max_steps=1", "train.device=cuda"
    for name, (write, _) in SOURCES.items():
        write(folder / f"source-{name}")
    simulate_gpu()
    GPU.become(HOPPER)
    # A source that seems to know the language is also made the teacher of the tuned model.
    with mock.patch.object(trial, "trial_cer", return_value=0):
        for name, (_, own) in SOURCES.items():
            source = f"model.init={folder / f'source-{name}'}"
            elocute.train("finetune", source, *settings, *own, out=folder / f"run-{name}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
