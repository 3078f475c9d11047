"""Pins a release: stores tiny runs that it wrote, and records what it makes of them.

To pin a new release, check out its commit, and leave the older releases' folders as they are:

1. Add to `RUNS` below a run for whatever the release has added to run folders.
2. `python -m tests.released.pin runs` writes `data/`, `runs/` and `expected/` in the new folder
   `tests/released/vX.Y.Z/`, which is named after `elocute.__version__`.
3. Write a `program.py` there that uses all that the release has made public.
4. `python -m tests.released.pin program` writes what it prints to `program.txt`.
5. Look through the new files for traces of your machine, and commit them. The tests need no
   change: they take every `v*` folder.

Each run is stopped half-way through eight steps: over many more, the rounding of two CPUs would
drift apart. So those that need to have learnt something start from a longer run, which is not kept.
"""

import argparse
import contextlib
import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.torch
import soundfile
import torch
import transformers
import yaml

import elocute
from tests.released import stored

RATE = 16_000
PITCHES = {"do": 400, "re": 900, "mi": 1700, "fa": 3000}
TOPICS = {
    "pets": ["the cat sat down", "a dog ran home"],
    "music": ["do re mi fa", "birds sing"],
    "weather": ["rain fell all night"],
}
PHRASES = [phrase for phrases in TOPICS.values() for phrase in phrases]
FILLERS = ["so", "well", "then", "oh", "now"]
TOKENS = [
    *["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", ","],
    *sorted({*" ".join(PHRASES).split(), *FILLERS}),
]

SHORT = "train.max_steps=8 train.eval_every=4 train.log_every=1 checkpoint.keep_last=1"
SPEECH = "data.train=data/train.jsonl data.valid=data/valid.jsonl data.batch_size=4"
ENCODER = (
    "model.encoder.blocks=1 model.encoder.width=16 model.encoder.heads=2 "
    "model.encoder.subsampling_channels=4 model.encoder.kernel_size=5"
)
BINS = "features.mel_bins=16 augment.frequency_width=2"
HEADS = "model.predictor.width=8 model.joiner.width=16"
LESSONS = (
    "train.max_steps=500 train.eval_every=0 train.log_every=100 train.ema_decay=0 optim.name=adamw "
    "optim.lr=1e-2 optim.max_lr=null optim.schedule=cosine optim.warmup_steps=30 "
    "augment.frequency_masks=0 augment.time_masks=0 model.dropout=0"
)


class Run(NamedTuple):
    kind: str  # a key of `stored.PROBES`
    command: str
    settings: str = ""
    start: str = ""  # the setting that starts it from a longer run of the same command
    tasks: tuple = (None,)


RUNS = {
    "conformer": Run(
        "recogniser",
        "train conformer-tiny",
        f"{SPEECH} {ENCODER} {BINS} {HEADS}",
        start="model.init=sources/conformer",
    ),
    "streaming": Run(
        "streaming recogniser",
        "train data/streaming.yaml",
        f"{ENCODER} {BINS} {HEADS}",
        start='train.init_from_checkpoint_rules={"sources/streaming":{"ignore":["ctc"]}}',
    ),
    "lstm": Run(
        "streaming recogniser",
        "train rnnt-mlperf",
        f"{SPEECH} {BINS} {HEADS} features.mel_bins=8 model.encoder.width=16 "
        "model.encoder.lstm.layers=[1,1] train.micro_batches=2 optim.warmup_epochs=1 "
        # torch draws an LSTM's dropout masks in another way on another kind of CPU.
        "model.dropout=0",
        start="model.init=sources/lstm",
    ),
    "tfasr": Run(
        "recogniser",
        "tfasr --config data/tfasr.yml --tbs 4 --max_ckpts 1",
        # The gradient of a bias before BatchNorm is rounding error, and a tiny eps amplifies it.
        "train.summary_interval_steps=0 optim.eps=1e-3",
        start="model.init=sources/tfasr",
    ),
    "pruned-dp2": Run(
        "recogniser",
        "train conformer-tiny",
        f"{SPEECH} {ENCODER} {BINS} {HEADS} loss.mode=pruned loss.band=2 loss.ctc_weight=0.3 "
        "loss.topology=standard model.predictor.context=2 train.recompute=true parallel.dp=2",
    ),
    "wav2vec2": Run(
        "recogniser",
        "train conformer-tiny",
        f"{SPEECH} {ENCODER} {HEADS} model.encoder.width=8 augment.frequency_width=2 "
        "model.init=sources/wav2vec2 augment.speeds=1 train.ema_decay=0",
    ),
    "two-tasks": Run(
        "recogniser",
        "train data/two-tasks.yaml",
        f"{ENCODER} {BINS} {HEADS} model.encoder.width=8",
        tasks=("pieces", "letters"),
    ),
    "bert-shard2": Run(
        "language model",
        "train bert-tiny",
        "data.train=data/stories.txt data.valid=data/held-out.txt data.batch_size=8 "
        "data.max_length=24 tokenizer.vocab_size=80 model.bert.layers=1 model.bert.width=16 "
        "model.bert.feed_forward_width=16 model.bert.max_positions=24 train.ema_decay=0.9 "
        "model.bert.init_deviation=0.3 optim.lr=1e-2 parallel.shard=2",
    ),
    "ernie": Run(
        "language model",
        "ernie --ernie_config_file data/ernie_config.json --vocab_file data/vocab.txt "
        "--data_dir data/stories.txt --eval_data_path data/held-out.txt --eval_steps 4 "
        "--max_seq_len 24 --global_bsz 8 --micro_bsz 4 --num_train_steps 8 --warmup_steps 2 "
        "--learning_rate 0.03 --use_sop true --use_lamb true --preln true",
        "train.summary_interval_steps=0",
    ),
    "words": Run(
        "text classifier",
        "train text-classifier",
        "data.train=data/topics.csv data.valid_share=0.2 data.batch_size=8 train.seed=-1 "
        "classify.embedding_width=8 optim.name=rmsprop optim.lr=2e-2 "
        'train.class_weights={"music":2}',
    ),
    "bert-classifier": Run(
        "text classifier",
        "train text-classifier",
        "data.train=data/topics.csv data.valid_share=0.2 data.batch_size=8 data.max_length=16 "
        "model.init=runs/bert-shard2 train.freeze=bert.embeddings train.class_weights=balanced "
        'optim.lr_factors=[["classifier",20]] classify.focal_gamma=2 '
        "model.bert.attention_dropout=0",  # its masks depend on the kind of CPU too
    ),
    "sounds": Run(
        "audio classifier",
        "train audio-classifier",
        f"data.train=data/sounds data.valid_share=0.25 data.batch_size=4 {ENCODER} {BINS} "
        "model.encoder.width=8 features.sample_rate=8000 train.freeze=encoder.subsampling",
    ),
    "converted": Run("language model", "convert sources/bert"),
}

STREAMING = {
    "extends": "conformer-streaming",
    "data": {"train": "train.jsonl", "valid": "valid.jsonl", "batch_size": 4},
    "tokenizer": {"kind": "characters"},
    "model": {"encoder": {"chunk_frames": 4, "left_frames": 8}, "predictor": {"kind": "lstm"}},
    "loss": {"topology": "standard"},
    "decode": {"max_symbols_per_frame": 3},
}
TWO_TASKS = {
    "extends": "conformer-tiny",
    "data": {"train": "train.jsonl", "valid": "valid.jsonl", "batch_size": 4},
    "tasks": {
        "pieces": {"weight": 2},
        "letters": {"tokenizer": {"kind": "characters"}, "loss": {"topology": "standard"}},
    },
    "multitask": {"share": ["encoder"]},
}
ERNIE = {
    "hidden_size": 8,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "emb_size": 4,
    "emb_mapping_in": True,
    "vocab_size": len(TOKENS),
    "max_position_embeddings": 24,
    "sent_type_vocab_size": 4,
    "hidden_act": "gelu.approximate",
    "hidden_dropout_prob": 0.1,
    "attention_probs_dropout_prob": 0.0,
    "initializer_range": 0.3,
    "param_share": "outer_share",
    "n_layer_per_block": 1,
}
TFASR = """\
speech_config: {sample_rate: 16000, frame_ms: 25, stride_ms: 10, num_feature_bins: 16,
  feature_type: log_mel_spectrogram, preemphasis: 0.97, normalize_signal: True,
  normalize_feature: True, normalize_per_feature: False}
decoder_config: {vocabulary: null, blank_at_zero: True}
model_config: {name: conformer, subsampling: {type: conv2d, filters: 4, kernel_size: 3, strides: 2},
  positional_encoding: sinusoid_concat, dmodel: 12, num_blocks: 1, head_size: 4, num_heads: 2,
  mha_type: relmha, kernel_size: 4, fc_factor: 0.5, dropout: 0.1, embed_dim: 8, embed_dropout: 0.1,
  num_rnns: 1, rnn_units: 8, rnn_type: lstm, layer_norm: True, joint_dim: 16}
learning_config:
  augmentations:
    after:
      time_masking: {num_masks: 2, mask_factor: 100, p_upperbound: 0.05}
      freq_masking: {num_masks: 1, mask_factor: 2}
  dataset_config: {train_paths: [data/train.tsv], eval_paths: [data/valid.tsv],
    tfrecords_dir: shards}
  optimizer_config: {warmup_steps: 100, beta1: 0.9, beta2: 0.98, epsilon: 1e-9}
  running_config: {batch_size: 2, accumulation_steps: 1, num_epochs: 1, outdir: runs/tfasr,
    log_interval_steps: 1, eval_interval_steps: 4, save_interval_steps: 4}
"""


def write_tones(path, words, generator):
    """Each word is a tone of its own pitch. Gives the length in seconds."""
    pause = np.zeros(RATE // 16)
    pieces = [pause]
    for word in words:
        times = np.arange(int(RATE * generator.uniform(0.14, 0.2))) / RATE
        pieces += [0.3 * np.sin(2 * np.pi * PITCHES[word] * times) * np.hanning(len(times)), pause]
    samples = np.concatenate(pieces)
    path.parent.mkdir(parents=True, exist_ok=True)
    # Without noise, the logarithm of an empty bin would be all rounding error.
    soundfile.write(path, samples + generator.normal(0, 0.0005, len(samples)), RATE)
    return len(samples) / RATE


def write_speech(data, name, count, generator):
    manifest = []
    table = ["PATH\tDURATION\tTRANSCRIPT\n"]
    for index in range(count):
        words = generator.permutation(list(PITCHES))[: 1 + index % 3]
        path = f"tones/{name}-{index}.flac"
        seconds = write_tones(data / path, words, generator)
        manifest.append(json.dumps({"audio_filepath": path, "text": " ".join(words)}) + "\n")
        table.append(f"{path}\t{seconds:.2f}\t{' '.join(words)}\n")
    (data / f"{name}.jsonl").write_text("".join(manifest))
    (data / f"{name}.tsv").write_text("".join(table))


def write_data(data):
    generator = np.random.default_rng(0)
    draw = generator.choice
    write_speech(data, "train", 24, generator)
    write_speech(data, "valid", 4, generator)
    for word in ("do", "re", "mi"):
        for take in range(4):
            write_tones(data / "sounds" / word / f"{take}.flac", [word], generator)
    for name, count in (("stories.txt", 16), ("held-out.txt", 4)):
        documents = ("".join(f"{line} .\n" for line in draw(PHRASES, 10)) for _ in range(count))
        (data / name).write_text("\n".join(documents))
    rows = (
        f'"{draw(FILLERS)}, {draw(TOPICS[label])} {draw(FILLERS)}",{label}\n'
        for label in ["pets", "music", "pets", "weather"] * 12
    )
    (data / "topics.csv").write_text("text,label\n" + "".join(rows))
    (data / "vocab.txt").write_text("".join(f"{token}\n" for token in TOKENS))
    (data / "ernie_config.json").write_text(json.dumps(ERNIE, indent=1) + "\n")
    (data / "streaming.yaml").write_text(yaml.safe_dump(STREAMING, sort_keys=False))
    (data / "two-tasks.yaml").write_text(yaml.safe_dump(TWO_TASKS, sort_keys=False))
    (data / "tfasr.yml").write_text(TFASR)


def write_random_models(sources):
    torch.manual_seed(0)
    sizes = {
        "hidden_size": 8,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "initializer_range": 0.3,  # so that the outputs depend on the inputs
    }
    speech = transformers.Wav2Vec2Config(
        **sizes, conv_dim=[4] * 7, num_conv_pos_embeddings=4, num_conv_pos_embedding_groups=2
    )
    transformers.Wav2Vec2ForCTC(speech).save_pretrained(sources / "wav2vec2")
    text = transformers.BertConfig(**sizes, vocab_size=len(TOKENS), max_position_embeddings=24)
    transformers.BertForPreTraining(text).save_pretrained(sources / "bert")
    shutil.copy("data/vocab.txt", sources / "bert")


def command_of(run, out, more_settings):
    words = run.command.split()
    settings = f"{run.settings} train.device=cpu {more_settings}".split()
    if words[0] == "train":
        return [*words, *settings, "--out", out]
    folder = ["--output_dir", out] if words[0] == "ernie" else []  # tfasr's is in its YAML
    return [*words, *folder, *(word for setting in settings for word in ("--set", setting))]


def write_run(name, run):
    """Gives the command that goes on to its end, if there is one."""
    out = f"runs/{name}"
    if run.command.startswith("convert"):
        stored.run_command(*run.command.split(), "--out", out)
        return None
    if run.start:
        stored.run_command(*command_of(run, out, f"{LESSONS} checkpoint.every_steps=null"))
        Path(out).rename(f"sources/{name}")
    stored.run_command(*command_of(run, out, f"{SHORT} {run.start} train.job_steps=4"))
    assert len(list(Path(out).glob("checkpoints/*"))) == 1
    return command_of(run, out, f"{SHORT} {run.start}")


def without_timings(record):
    return {key: 1.0 if stored.is_timing(key) else value for key, value in record.items()}


def forget_the_machine(run):
    (run / ".lock").unlink(missing_ok=True)
    record = json.loads((run / "run.json").read_text())
    for job in record["jobs"]:
        job["command"] = ["elocute"]
        job["config_files"] = [Path(file).name for file in job["config_files"]]
        job["git"] = None
        job["platform"] = "Linux"
    (run / "run.json").write_text(json.dumps(record, indent=2) + "\n")
    if (log := run / "metrics.jsonl").exists():  # a converted model has not trained
        lines = map(without_timings, stored.read_lines(log))
        log.write_text("".join(json.dumps(line) + "\n" for line in lines))
        (path,) = run.glob("checkpoints/*/state.json")
        state = json.loads(path.read_text())
        state["position"] = without_timings(state["position"])
        state["saver"]["saved_at"] = [[step, 1.0] for step, _ in state["saver"]["saved_at"]]
        path.write_text(json.dumps(state))


def nudge_weights(root):
    """By more than another CPU's rounding would."""
    generator = torch.Generator().manual_seed(0)
    for path in sorted(root.glob("runs/*/checkpoints/*/*.safetensors")):
        tensors = safetensors.torch.load(path.read_bytes())
        for name in sorted(tensors):
            if tensors[name].is_floating_point() and not path.name.startswith("optimizer"):
                noise = torch.randn(tensors[name].shape, generator=generator)
                tensors[name] = tensors[name] * (1 + 3e-6 * noise)
        path.write_bytes(safetensors.torch.save(tensors))
    stored.renew_checksums(root)


@contextlib.contextmanager
def work_folder():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["ELOCUTE_CACHE"] = str(Path.cwd() / "cache")
        yield Path.cwd()


def observe(release, name, command, nudged=False):
    with work_folder() as root:
        stored.unpack(release, root)
        if nudged:
            nudge_weights(root)
        run = Path("runs", name)
        models = [
            {
                "task": task,
                "kind": RUNS[name].kind,
                "names": stored.names_in(run, task),
                "outputs": stored.infer(run, RUNS[name].kind, task),
            }
            for task in RUNS[name].tasks
        ]
        if not command:
            return {"models": models}
        return {"command": command, "metrics": stored.resume(run, command), "models": models}


def to_json(value, indent=""):
    """With six digits to a number, and a line for each row of numbers."""
    inner = indent + " "
    if isinstance(value, dict):
        items = (f"{inner}{json.dumps(key)}: {to_json(x, inner)}" for key, x in value.items())
        return "{\n" + ",\n".join(items) + f"\n{indent}}}"
    if isinstance(value, list) and all(isinstance(x, int | float) for x in value):
        return "[" + ", ".join(map(to_json, value)) + "]"
    if isinstance(value, list):
        return "[\n" + ",\n".join(inner + to_json(x, inner) for x in value) + f"\n{indent}]"
    return json.dumps(float(f"{value:.6g}") if isinstance(value, float) else value)


def pin_runs(release):
    if (release / "runs").exists():
        raise SystemExit(f"{release} is pinned already, and a pin is never renewed")
    with work_folder() as root:
        write_data(root / "data")
        write_random_models(root / "sources")
        commands = {name: write_run(name, run) for name, run in RUNS.items()}
        for name in RUNS:
            forget_the_machine(root / "runs" / name)
        for part in ("data", "runs"):
            stored.replace_text(root / part, str(root), stored.ROOT)
            stored.renew_checksums(root / part)
            shutil.copytree(root / part, release / part)
    (release / "expected").mkdir()
    fragile = []
    for name, command in commands.items():
        expected = observe(release, name, command)
        (release / "expected" / f"{name}.json").write_text(to_json(expected) + "\n")
        fragile += stored.differences(expected, observe(release, name, command, nudged=True), name)
    if fragile:
        raise SystemExit("\n".join(["These rest on a near-tie; alter their runs:", *fragile]))


def pin_program(release):
    with work_folder() as root:
        stored.unpack(release, root)
        (release / "program.txt").write_text(stored.run_program(release, root))


if __name__ == "__main__":
    steps = {"runs": pin_runs, "program": pin_program}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("step", choices=steps)
    steps[parser.parse_args().step](Path(__file__).resolve().parent / f"v{elocute.__version__}")
