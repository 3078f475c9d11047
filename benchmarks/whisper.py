"""Training Whisper, against transformers' Seq2SeqTrainer.

Each trains all of whisper-tiny's weights in float32 with fused AdamW, on the same utterances in the
same batches. The Trainer pads them to 30 s, and its features are ready made. Ours are read,
augmented and laid out within the time, with the usual share of whole windows and of rehearsal. Only
the utterances' own seconds count, and not those that fill a window or are rehearsed. They take
turns, several of our steps to one of the Trainer's, so that drift in the machine's speed falls on
both.
"""

import argparse
import itertools
import tempfile
import time
from pathlib import Path

import torch
import transformers

from elocute.data.audio.reading import read_audio
from elocute.data.corpus.corpus import Corpus

SOURCE = "openai/whisper-tiny"
BATCH_SIZE = 12
ROUNDS = 5  # and one before them, to warm up
OUR_STEPS_A_ROUND = 12


def their_batch(processor, examples: list) -> dict[str, torch.Tensor]:
    audio = [read_audio(example.audio, 16_000) for example in examples]
    texts = [f" {example.text.lower()}" for example in examples]
    labels = processor.tokenizer(texts, padding=True, return_tensors="pt")
    return {
        "input_features": processor(
            audio, sampling_rate=16_000, return_tensors="pt"
        ).input_features,
        "labels": labels.input_ids.masked_fill(labels.attention_mask == 0, -100)[:, 1:],
    }


def our_steps(manifest: Path, folder: Path):
    """Takes a step each time that it is asked, and gives that step's utterances' seconds."""
    from elocute.engine.position import Position
    from elocute.engine.step.step import TrainStep
    from elocute.run.building import build_task
    from elocute.run.finetune.tuning import FineTuning
    from elocute.run.resolve.config import build_config
    from elocute.run.resolve.drafting import draft_of
    from elocute.run.resolve.resolving import read_sources, resolve
    from elocute.store.folder import RunFolder

    settings = [f"model.init={SOURCE}", f"data.train={manifest}", f"data.batch_size={BATCH_SIZE}"]
    settings += ["data.languages=en", "train.precision=fp32"]
    request = build_config(draft_of("finetune", settings))
    sources = read_sources(request)
    device = torch.device("cpu")
    config = resolve(request, sources, FineTuning(sources, device, 1).choose).config
    task = build_task(config, RunFolder(folder), device, sources)
    step = TrainStep(task, config.engine, Position(1000, task.steps_per_epoch), device)
    for batch in task.batches(0):
        step.run(batch)
        rows = zip(batch.examples, batch.is_rehearsed, strict=True)
        yield sum(example.listed_seconds for example, rehearsed in rows if not rehearsed)


def training(manifest: Path, folder: Path) -> str:
    corpus = Corpus([manifest])
    sample = list(corpus.sample((ROUNDS + 1) * BATCH_SIZE))
    processor = transformers.WhisperProcessor.from_pretrained(
        SOURCE, language="en", task="transcribe"
    )
    batches = [their_batch(processor, sample[first :: ROUNDS + 1]) for first in range(ROUNDS + 1)]
    steps = our_steps(manifest, folder)
    ours, theirs, heard = [], [], []

    class TakingTurns(transformers.TrainerCallback):
        began = time.perf_counter()

        def on_step_end(self, *_, **__):
            theirs.append((middle := time.perf_counter()) - self.began)
            heard.append(sum(itertools.islice(steps, OUR_STEPS_A_ROUND if ours else 1)))
            self.began = time.perf_counter()
            ours.append(self.began - middle)

    arguments = transformers.Seq2SeqTrainingArguments(
        str(folder),
        per_device_train_batch_size=1,
        max_steps=len(batches),
        use_cpu=True,
        optim="adamw_torch_fused",
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
        remove_unused_columns=False,
    )
    model = transformers.WhisperForConditionalGeneration.from_pretrained(SOURCE)
    trainer = transformers.Seq2SeqTrainer(
        model, arguments, lambda one: one[0], batches, callbacks=[TakingTurns()]
    )
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()
    fast = sum(heard[1:]) / sum(ours[1:])
    # A padded utterance costs the same whatever its length, so the corpus's mean is the fair count.
    slow = ROUNDS * BATCH_SIZE * float(corpus.seconds.mean()) / sum(theirs[1:])
    return f"training: elocute {fast:.1f} audio s/s, Trainer {slow:.1f}, ratio {fast / slow:.1f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder with a train.jsonl")
    with tempfile.TemporaryDirectory() as scratch:
        print(training(parser.parse_args().corpus / "train.jsonl", Path(scratch)))
