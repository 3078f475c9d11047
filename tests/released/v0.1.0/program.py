"""A user's program for elocute 0.1.0. It uses all that was public then, and nothing else.

It runs in a folder with this release's `data/` and `runs/`, and prints `program.txt`. Numbers come
from the stored runs and from the loss. Of new runs it prints only the structure, since recipes may
be retuned; and of JSON, whether the released keys are there, since more may be added.
"""

import contextlib
import dataclasses
import io
import json
import math
import re
from pathlib import Path

import onnxruntime
import safetensors.torch
import soundfile
import torch
import transformers
import yaml

import elocute
from elocute.cli import main
from elocute.loss import (
    Alignment,
    forced_align,
    pruned_transducer_loss,
    rnnt_loss,
    transducer_loss,
)
from elocute.model_maker import BaseHParams, audio_classifier, quantization, text_classifier

CLIP = "data/tones/valid-2.flac"
TEXT = "well, the cat sat down"
SPEECH = (
    "data.train=data/train.jsonl data.valid=data/valid.jsonl data.batch_size=4 train.max_steps=2 "
    "features.mel_bins=16 model.encoder.width=16 model.predictor.width=8 model.joiner.width=16"
).split()
CONFORMER = (
    "model.encoder.blocks=1 model.encoder.heads=2 model.encoder.expansion=2 "
    "model.encoder.kernel_size=5 model.encoder.subsampling_channels=4"
).split()
TOPICS = (
    "data.train=data/topics.csv data.valid_share=0.2 data.batch_size=8 train.max_steps=2".split()
)
TRAINING_KEYS = "step epoch loss grad_norm lr skipped_steps data_seconds compute_seconds"
EXPORT_KEYS = "version elocute format int8 task differences"
MLPERF_YAML = """\
tokenizer: {sentpiece_model: null, labels: [" ", a, d, e, f, i, m, o, r]}
input_val: &input
  audio_dataset: {sample_rate: 16000, trim_silence: true, normalize_transcripts: true}
  filterbank_features: {normalize: per_feature, sample_rate: 16000, window_size: 0.02,
    window_stride: 0.01, window: hann, n_fft: 512, n_filt: 16, dither: 0.00001}
  frame_splicing: {frame_stacking: 3, frame_subsampling: 3}
input_train: *input
rnnt: {in_feats: 48, enc_n_hid: 8, enc_pre_rnn_layers: 1, enc_post_rnn_layers: 1,
  enc_stack_time_factor: 2, enc_dropout: 0.1, pred_n_hid: 8, pred_rnn_layers: 1, pred_dropout: 0.3,
  joint_n_hid: 8, joint_dropout: 0.3, forget_gate_bias: 1.0}
"""


def plain(value):
    if isinstance(value, torch.Tensor):
        return plain(value.tolist())
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return round(value, 5) if isinstance(value, float) else value


def show(label, *values):
    print(f"{label}:", *(json.dumps(plain(value)) for value in values))


def show_keys(label, record, released):
    missing = [key for key in released.split() if key not in record]
    print(f"{label} has {released}" + (f", except {missing}" if missing else ""))


def show_files(folder, released):
    show_keys(folder, [path.name for path in Path(folder).iterdir()], released)


def show_refusal(label, kind, function, *arguments, **options):
    try:
        function(*arguments, **options)
    except kind:
        print(f"{label}: {kind.__name__}")
    else:
        print(f"{label}: accepted")


def call(line, *more):
    """Gives a command's status, stdout and stderr."""
    stdout = io.StringIO()
    stderr = io.StringIO()
    status = 0
    try:
        with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
            main([*line.split(), *more])
    except SystemExit as end:
        status = end.code or 0
    return status, stdout.getvalue(), stderr.getvalue()


def command(line, *more):
    status, stdout, stderr = call(line, *more)
    if status:
        raise SystemExit(f"elocute {line} ended with status {status}:\n{stderr}")
    return stdout


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def read_lines(path):
    return json_lines(Path(path).read_text())


def read_json(path):
    return json.loads(Path(path).read_text())


def saved_steps(run):
    return sorted(int(path.name[5:]) for path in Path(run).glob("checkpoints/step-*"))


def show_metrics(run, training_keys, validation_keys):
    lines = read_lines(f"{run}/metrics.jsonl")
    training = [line for line in lines if "loss" in line]
    validation = [line for line in lines if "valid_loss" in line]
    show_keys(f"{run} training line", training[-1], f"{TRAINING_KEYS} {training_keys}")
    show_keys(f"{run} validation line", validation[-1], f"step epoch valid_loss {validation_keys}")


def read_clip():
    audio = torch.from_numpy(soundfile.read(CLIP, dtype="float32")[0])
    return audio[None], torch.tensor([len(audio)])


def wave(*shape, phase):
    """Fixed inputs that depend on no random generator."""
    places = torch.arange(math.prod(shape), dtype=torch.float64)
    return (places * places * 0.37 + phase).sin().float().view(shape).requires_grad_()


def use_the_loss():
    tensors = [
        wave(2, 6, 8, phase=0),
        wave(2, 4, 8, phase=1),
        wave(5, 8, phase=2),
        wave(5, phase=3),
    ]
    enc, pred, weight, bias = tensors
    targets = torch.tensor([[1, 3, 2], [2, 1, 1]])
    frames = torch.tensor([6, 4])
    lengths = torch.tensor([3, 2])
    batch = (*tensors, targets, frames, lengths)
    for options in (
        {},
        {"blank": -1, "activation": "tanh", "reduction": "sum"},
        {"topology": "one_per_frame", "reduction": "none", "zero_infinity": True},
        {"fastemit": 0.1, "delay_penalty": 0.05},
        {"dropout": 0.0, "skip_tolerance": 0, "memory_budget": 0},
    ):
        loss = transducer_loss(*batch, **options)
        gradients = torch.autograd.grad(loss.sum(), tensors)
        show(f"transducer_loss {options}", loss, [x.norm() for x in gradients])
    names = "enc pred weight bias targets enc_lengths target_lengths".split()
    by_name = dict(zip(names, batch, strict=True))
    show("by name, with no bias", transducer_loss(**by_name | {"bias": None}))
    show("with dropout, finite", transducer_loss(*batch, dropout=0.2).isfinite())
    show_refusal(
        "long lengths", ValueError, transducer_loss, *tensors, targets, frames + 9, lengths
    )

    logits = (enc[:, :, None] + pred[:, None]).relu() @ weight.T + bias
    show("rnnt_loss", rnnt_loss(logits, targets.int(), frames.int(), lengths.int()))
    loss = rnnt_loss(
        logits=logits.log_softmax(3),
        targets=targets,
        logit_lengths=frames,
        target_lengths=lengths,
        blank=0,
        clamp=0.1,
        reduction="none",
        fused_log_softmax=False,
    )
    show("rnnt_loss by name", loss, torch.autograd.grad(loss.sum(), enc)[0].norm())

    cheap = {"enc_logits": wave(2, 6, 5, phase=4), "pred_logits": wave(2, 4, 5, phase=5)}
    show("pruned_transducer_loss", pruned_transducer_loss(*batch, **cheap))
    banded, cheap_loss = pruned_transducer_loss(
        **by_name,
        **cheap,
        band=2,
        blank=0,
        activation="tanh",
        reduction="sum",
        topology="one_per_frame",
        dropout=0.0,
        fastemit=0.1,
        delay_penalty=0.05,
        zero_infinity=True,
        skip_tolerance=0,
        memory_budget=0,
    )
    gradients = torch.autograd.grad(banded + 0.5 * cheap_loss, [enc, *cheap.values()])
    show("in a band of 2", banded, cheap_loss, [x.norm() for x in gradients])

    best = forced_align(*batch)
    show("forced_align", isinstance(best, Alignment), best.frames, best.log_probability)
    places, score = forced_align(**by_name, blank=-1, activation="tanh", topology="one_per_frame")
    show("forced_align by name", places, score)


@torch.no_grad()
def use_loaded_models():
    model = elocute.load("runs/streaming")
    show("a module, training", isinstance(model, torch.nn.Module), model.training)
    frames, lengths = model(*read_clip())
    show("frames", frames.shape, lengths, frames[0, 3, :4])
    show("transcribe", model.transcribe([CLIP, Path("data/tones/valid-1.flac")]))
    show("with a beam", model.transcribe([CLIP], beam=2, hot_words=["re fa"]))
    (result,) = model.recognize([CLIP], beam=4, hot_words=["re fa"])
    text, score = result.alternatives[0]
    show("recognize", result.text, text, score)
    show("words", [[word.text, word.start, word.end] for word in result.words])
    show("words, unpacked", [[text, start, end] for text, start, end in result.words])
    for stream in (model.stream(), model.stream(soundfile.info(CLIP).samplerate)):
        so_far = [stream.accept(block) for block in soundfile.blocks(CLIP, blocksize=3200)]
        show("stream", so_far, stream.finish(), [list(word) for word in stream.words])
    for checkpoint in ("last", "best", 4, "4"):
        model = elocute.load(Path("runs/conformer"), device="cpu", checkpoint=checkpoint, average=1)
        show(f"checkpoint {checkpoint!r}", model(*read_clip())[0][0, 3, :2])
    model = elocute.load(run="runs/two-tasks", device="auto", task="letters")
    show("a task's frames", model(*read_clip())[0][0, 3, :2])

    model = elocute.load("runs/bert-shard2")
    ids = torch.tensor([model.vocabulary.row("The cat sat down.", max_length=128)])
    output = model(ids, torch.zeros_like(ids), torch.ones_like(ids))
    show("row", ids, model.vocabulary.row("The cat sat down.", max_length=4))
    show("BERT", output.sequence_output.shape, output.pooled_output[0, :4])
    show("fill_mask", [len(gap) for gap in model.fill_mask("[MASK] cat [MASK]")])
    token, chance = model.fill_mask("a [MASK]")[0][0]
    show("its best", token, chance)
    for run, given in (("words", TEXT), ("bert-classifier", TEXT), ("sounds", CLIP)):
        (result,) = elocute.load(f"runs/{run}").classify([given])
        show(f"classify with {run}", result.label, result.scores)


def make_mistakes():
    error = elocute.ElocuteError
    show_refusal("no run", error, elocute.load, "data")
    show_refusal("no task named", error, elocute.load, "runs/two-tasks")
    show_refusal("no such step", error, elocute.load, "runs/words", checkpoint=99)
    show_refusal("no audio", error, elocute.load("runs/conformer").transcribe, ["none.flac"])
    show_refusal("a typo", error, elocute.train, "conformer-tiny", "optim.rate=1", out="new/typo")
    other_shape = ("runs/words/config.yaml", "classify.embedding_width=4")
    show_refusal("resuming in another shape", error, elocute.train, *other_shape, out="runs/words")
    show("status for no run", call("eval data")[0])
    show("status for no such flag", call("eval runs/words --none")[0])


def train_from_python():
    settings = [*SPEECH, *CONFORMER, "train.log_every=1", "tokenizer.kind=bpe"]
    settings += ["loss.ctc_weight=0.5", "checkpoint.every_steps=1", "checkpoint.keep_last=2"]
    run = elocute.train("conformer-tiny", *settings, "train.job_steps=1", out="new/recipe")
    show("train gives", isinstance(run, Path), run.name, saved_steps(run))
    elocute.train("conformer-tiny", *settings, out=run)
    show("resumed", saved_steps(run), len(read_json(run / "run.json")["jobs"]))
    first, last, mean = (
        elocute.load(run, **choice).state_dict()["joiner.output.weight"]
        for choice in ({"checkpoint": 1}, {}, {"checkpoint": "last", "average": 2})
    )
    show("average is the mean", torch.allclose(mean, (first + last) / 2, atol=1e-6))
    show_files("new/recipe", "config.yaml run.json metrics.jsonl samples.json tokenizer.model")
    checkpoint = "new/recipe/checkpoints/step-00000002"
    show_files(checkpoint, "model.safetensors optimizer.safetensors state.json SHA256SUMS")
    show_keys("state.json", read_json(f"{checkpoint}/state.json"), "version")
    record = read_json(run / "run.json")
    show_keys("run.json", record, "version jobs")
    released = "started command working_directory config_files overrides versions git platform"
    show_keys("a job", record["jobs"][0], released)
    show_keys("samples.json", read_json(run / "samples.json"), "step samples details")
    show_metrics(run, "loss_transducer loss_ctc audio_seconds_per_second", "valid_wer valid_cer")

    Path("new/bert.yaml").write_text(
        "extends: bert-tiny\n"
        "data: {train: ../data/stories.txt, valid: ../data/held-out.txt, max_length: 24}\n"
        "model: {bert: {layers: 1, width: 8, heads: 2}}\n"
    )
    run = elocute.train(Path("new/bert.yaml"), "train.max_steps=2", out=Path("new/yaml"))
    show_files("new/yaml", "vocab.txt token_counts.json")
    scores = "valid_mlm_loss valid_mlm_accuracy valid_sentence_accuracy valid_unigram_loss"
    show_metrics(run, "loss_mlm loss_sentence tokens_per_second", scores)

    mapping = {
        "extends": "text-classifier",
        "data": {"train": "data/topics.csv"},
        "train": {"max_steps": 2},
    }
    run = elocute.train(recipe_or_config=mapping, out="new/mapping")
    show("labels.json", read_json(run / "labels.json"))
    show_metrics(run, "loss_class tokens_per_second", "valid_accuracy valid_f1")


def start_from_other_weights():
    """What is frozen keeps the source's values, which shows what the patterns have matched."""
    source = elocute.load("runs/conformer").state_dict()
    teacher = {"lm.bias": torch.full((16,), 0.25)}
    safetensors.torch.save_file(teacher, "new/teacher.safetensors")
    rules = {
        "runs/conformer": {"ignore": ["predictor", "joiner", "ctc"]},
        "new/teacher.safetensors": {"rules": [[r"joiner\.from_encoder\.(bias)", "lm.%s"]]},
    }
    frozen = [r"encoder\.subsampling", r"encoder\.blocks\.0\.attention", r"joiner\.from_encoder"]
    config = {
        "extends": "conformer-tiny",
        "train": {"init_from_checkpoint_rules": rules, "freeze": frozen, "ema_decay": 0},
        "optim": {"lr_factors": [[r"predictor\.embedding", 2], [r"joiner\.output", 0.5]]},
    }
    model = elocute.load(elocute.train(config, *SPEECH, *CONFORMER, out="new/rules"))
    weights = dict(model.named_parameters())
    encoder = sorted(name for name in weights if name.startswith("encoder."))
    show("taken and frozen", [name for name in encoder if weights[name].equal(source[name])])
    show("renamed", weights["joiner.from_encoder.bias"][:2])

    for recipe, init, part, settings in (
        ("text-classifier", "runs/converted", "bert", [*TOPICS, "data.max_length=16"]),
        ("audio-classifier", "runs/conformer", "encoder", ["data.train=data/sounds"]),
    ):
        settings += ["train.max_steps=2", f"model.init={init}", f"train.freeze={part}"]
        source = elocute.load(init).state_dict()
        model = elocute.load(elocute.train(recipe, *settings, out=f"new/{recipe}"))
        weights = model.named_parameters()
        trained = [name for name, x in weights if name not in source or not x.equal(source[name])]
        show(f"trained on a frozen {part}", sorted(trained))


def as_overrides(tree, prefix=""):
    for key, value in tree.items():
        if isinstance(value, dict) and value:
            yield from as_overrides(value, f"{prefix}{key}.")
        else:
            is_word = value and isinstance(value, str)
            yield f"{prefix}{key}={value if is_word else json.dumps(value)}"


def use_released_config_keys():
    # The release wrote every key into a run's config, whether it applied or not.
    for name in ("pruned-dp2", "two-tasks", "ernie", "words"):
        one_process = ["parallel.dp=1"] if name == "pruned-dp2" else []
        command(f"train runs/{name}/config.yaml --out new/again-{name}", *one_process)
        show(f"{name}'s config.yaml trains", saved_steps(f"new/again-{name}"))
    Path("new/empty.yaml").write_text("{}")
    every_key = as_overrides(yaml.safe_load(Path("runs/two-tasks/config.yaml").read_text()))
    command("train new/empty.yaml --out new/every-key", *every_key)
    show("every key on the command line", saved_steps("new/every-key"))

    run = elocute.train("conformer-tiny", *SPEECH, "model.encoder.kind=lstm", out="new/lstm")
    modules = elocute.load(run).encoder.modules()
    show("an LSTM on conformer-tiny", any(isinstance(x, torch.nn.LSTM) for x in modules))
    sounds = "task=classify classify.model=audio data.train=data/sounds data.batch_size=4".split()
    small = [*CONFORMER, "model.encoder.width=8", "train.max_steps=2"]
    run = elocute.train({}, *sounds, *small, out="new/bare")
    show("a bare mapping", list(elocute.load(run).classify([CLIP])[0].scores))
    line = "train conformer-tiny model.bert.layers=2 --out new/idle"
    status, _, stderr = call(line, *SPEECH, *CONFORMER)
    show("another task's key, and a warning", status, "model.bert.layers" in stderr)
    for strategy in ("MIRRORED", "off", "one_device", "auto"):
        out = f"new/{strategy}"
        elocute.train("text-classifier", *TOPICS, f"parallel.strategy={strategy}", out=out)
        show(f"strategy {strategy}", saved_steps(out))

    aliases = (
        "train.max_steps=9 train.enqueue_max_steps=3 train.save_interval_seconds=300 "
        "train.save_max_to_keep=2 train.save_keep_checkpoint_every_n_hours=null "
        "train.start_up_delay_steps=100 train.tpu_steps_per_loop=10 "
        "train.tpu_device_order_mode=ring checkpoint.every_steps=1 checkpoint.keep_best=0"
    )
    run = elocute.train("text-classifier", *TOPICS, *aliases.split(), out="new/aliases")
    show("Lingvo's names", saved_steps(run))
    Path("new/params.txt").write_text(
        "input.batch_size : 8\n"
        "task.cls : type/lingvo.tasks.asr.model/AsrModel\n"
        "task.train.ema_decay : 0.9\n"
        "train.early_stop : NoneType\n"
        "train.max_steps : 3\n"
        "train.summary_interval_steps : 1\n"
    )
    config = {"extends": ["text-classifier", "new/params.txt"]}
    run = elocute.train(config, "data.train=data/topics.csv", out="new/lingvo")
    show("Lingvo's params.txt", saved_steps(run), (run / "tensorboard").is_dir())
    show_files("new/lingvo/checkpoints/step-00000003", "ema.safetensors")

    # Too big to train here. A recipe that is known fails later, on its data.
    for recipe in "conformer-s conformer-m conformer-l ernie-base ernie-large".split():
        status, _, stderr = call(f"train {recipe} data.train=no-such-corpus --out new/{recipe}")
        show(f"{recipe} is a recipe", status, "no-such-corpus" in stderr)


def decode_with_commands():
    choice = "--checkpoint best --average 1 --device cpu"
    Path("new/phrases.txt").write_text("re fa\n")
    search = "--beam 4 --hot-word mi --hot-words new/phrases.txt"
    show("transcribe", command(f"transcribe runs/streaming {CLIP} {choice}"))
    show("--timestamps", command(f"transcribe runs/streaming {CLIP} --timestamps").split())
    show("a folder", len(command("transcribe runs/streaming data/sounds/do").splitlines()))
    line = f"transcribe runs/streaming {CLIP} --json --timestamps --nbest 2 {search}"
    record = json.loads(command(line))
    show("--json", record["path"], record["text"])
    show("words", [[word["word"], word["start"], word["end"]] for word in record["words"]])
    show("nbest", [[other["text"], other["score"]] for other in record["nbest"]])
    show("--srt", command(f"transcribe runs/streaming {CLIP} --srt"))
    command(f"transcribe runs/streaming {CLIP} --srt --vtt --out new/subtitles")
    show_files("new/subtitles", "valid-2.srt valid-2.vtt")
    show("--vtt", Path("new/subtitles/valid-2.vtt").read_text())
    rescore = "--rescore runs/bert-shard2 --rescore-weight 0.1"
    record = json.loads(command(f"transcribe runs/streaming {CLIP} --json --nbest 1 {rescore}"))
    show("--rescore", record["text"], record["nbest"][0]["score"])
    show("--task", command(f"transcribe runs/two-tasks {CLIP} --task letters"))

    corpus = "--data data/valid.jsonl --root data --allow-commands"
    line = f"eval runs/streaming {corpus} --json --normalize --details new/rows.jsonl"
    scores = json.loads(command(f"{line} {search} {choice}"))
    show("eval", scores["wer"], scores["loss"], scores["words"])
    counts = "substitutions deletions insertions words"
    show_keys("eval --json", scores, f"wer cer loss wer_interval utterances {counts}")
    released = f"path origin reference text {counts}"
    show_keys("its --details", read_lines("new/rows.jsonl")[0], released)
    show("eval --rescore", json.loads(command(f"eval runs/streaming --json {rescore}"))["wer"])
    command("eval runs/streaming --rescore runs/bert-shard2")
    show_keys("rescoring.json", read_json("runs/streaming/rescoring.json"), "version weights")
    show("eval --task", json.loads(command("eval runs/two-tasks --task pieces --json"))["loss"])
    records = json_lines(command("eval new/recipe --follow --job evaler_dev --json"))
    show("--follow", [record["step"] for record in records])
    for record in (records[-1], read_lines("new/recipe/evaluations/evaler_dev.jsonl")[-1]):
        show_keys("an evaluator's line", record, "step valid_wer valid_cer valid_loss")

    limits = "--max-seconds 5 --max-wer 0.5 --root data --allow-commands --device cpu"
    command(f"align runs/streaming data/valid.jsonl --out new/cut.jsonl {limits}")
    utterances = read_lines("new/cut.jsonl")
    show("align", [utterance["text"] for utterance in utterances])
    show_keys("its line", utterances[0], "audio_filepath text offset duration speaker wer")
    command("align runs/two-tasks data/valid.jsonl --task letters --out new/unheard.jsonl")
    show("set aside", len(read_lines("new/unheard.doubtful.jsonl")))


def use_other_commands():
    choice = "--checkpoint last --device cpu"
    record = json.loads(command(f"classify runs/words --json --average 1 {choice}", TEXT))
    show("classify --json", record["input"], record["label"], record["scores"])
    show("classify", command(f"classify runs/sounds {CLIP}").split()[::2])
    scores = json.loads(command("eval runs/words --json --details new/rows.jsonl"))
    show_keys("a classifier's eval", scores, "accuracy f1 loss examples classes confusion")
    show_keys("a class", scores["classes"]["pets"], "precision recall f1 support")
    show_keys("its --details", read_lines("new/rows.jsonl")[0], "input origin reference label")
    record = json.loads(command(f"fill-mask runs/converted --json --top 2 {choice}", "a [MASK]"))
    guesses = [[guess["token"], guess["score"]] for guess in record["masks"][0]]
    show("fill-mask --json", record["text"], guesses)
    show("fill-mask", len(command("fill-mask runs/ernie", "[MASK] cat [MASK]").splitlines()))
    scores = json.loads(command("eval runs/ernie --json --details new/rows.jsonl"))
    released = "loss mlm_loss mlm_accuracy sentence_accuracy unigram_loss rows masked_tokens"
    show_keys("a language model's eval", scores, released)
    show_keys("its --details", read_lines("new/rows.jsonl")[0], "origin masked errors")

    tasks = {
        "topics": {"task": "classify", "data": {"train": "data/topics.csv"}},
        "stories": {"task": "pretrain", "data": {"train": "data/stories.txt", "max_length": 24}},
    }
    tasks["stories"]["model"] = {"bert": {"layers": 1, "width": 8, "heads": 2}}
    elocute.train({"tasks": tasks}, "train.max_steps=2", out="new/tasks")
    show_files("new/tasks/tasks", "topics stories")
    show("classify --task", len(command("classify new/tasks --task topics", TEXT).splitlines()))
    lines = command("fill-mask new/tasks --task stories", "a [MASK]").splitlines()
    show("fill-mask --task", len(lines))

    command("check data/train.tsv")
    findings = json.loads(command("check data/train.jsonl --json --root data --allow-commands"))
    released = "examples hours seconds speakers formats characters problems warnings"
    show_keys("check --json", findings, released)
    show_keys("its seconds", findings["seconds"], "min median p95 max")
    show("its counts", findings["examples"], findings["formats"], findings["characters"]["d"])
    Path("new/broken.jsonl").write_text('{"audio_filepath": "none.flac", "text": "do"}\n')
    status, stdout, _ = call("check new/broken.jsonl --json")
    show("a problem", status, len(json.loads(stdout)["problems"]))

    command("report runs/conformer runs/words runs/two-tasks --out new/report.html")
    command("report runs/ernie")
    pages = ("new/report.html", "runs/ernie/report.html")
    show("report", ["<html" in Path(page).read_text(encoding="utf-8") for page in pages])
    show("schema is JSON", isinstance(json.loads(command("schema")), dict))
    show("--version", command("--version") == f"elocute {elocute.__version__}\n")
    show("demo takes --out", "--out" in command("demo --help"))
    spaces = "--search optim.lr=log:1e-3..1e-2 --search model.dropout=0..0.3"
    spaces += " --search optim.name=adamw,lamb"
    command(f"tune text-classifier {spaces} --trials 2 --out new/study", *TOPICS)
    show_files("new/study", "best.yaml trial-000 trial-001")


def show_graph(path):
    session = onnxruntime.InferenceSession(str(path))
    inputs = [port.name for port in session.get_inputs()]
    show(str(path), inputs, [port.name for port in session.get_outputs()])
    return session


def export_and_convert():
    choice = "--checkpoint last --average 1"
    command(f"export runs/two-tasks --task letters --format onnx --out new/onnx {choice}")
    show_files("new/onnx", "export.json tokens.txt tokenizer.json")
    released = f"{EXPORT_KEYS} sample_rate trim_silence blank max_symbols_per_frame"
    show_keys("export.json", read_json("new/onnx/export.json"), released)
    features, encoder, _, _ = (
        show_graph(f"new/onnx/{part}.onnx") for part in ("features", "encoder", "decoder", "joiner")
    )
    audio, lengths = read_clip()
    x, x_lens = features.run(None, {"audio": audio.numpy(), "audio_lens": lengths.numpy()})
    frames, counts = encoder.run(None, {"x": x, "x_lens": x_lens})
    show("encoder_out", frames.shape, counts.tolist(), frames[0, 3, :4].tolist())
    # A status of 1 is a refusal of the model; that of a flag or a value that is unknown is 2.
    for flags in ("sherpa-onnx --quantize int8", "onnx --seconds 2"):
        show(f"--format {flags}", call(f"export runs/words --out new/no --format {flags}")[0])

    command("export runs/bert-shard2 --format hf --out new/hf")
    show_files("new/hf", "export.json config.json model.safetensors tokenizer.json vocab.txt")
    show_keys("export.json", read_json("new/hf/export.json"), f"{EXPORT_KEYS} lowercase max_length")
    tokens = transformers.AutoTokenizer.from_pretrained("new/hf")(TEXT, return_tensors="pt")
    output = transformers.AutoModel.from_pretrained("new/hf")(**tokens)
    show("in transformers", tokens["input_ids"], output.pooler_output[0, :4])

    command("convert new/hf data.max_length=16 --out new/converted")
    show("converted back", elocute.load("new/converted").fill_mask("a [MASK]")[0][0])
    command("convert --init_tf_checkpoint runs/converted --fluid_params_dir new/fluid")
    show_files("new/fluid", "word_embedding pos_embedding encoder_layer_0_ffn_fc_0.w_0")
    show("--model_config", call("convert none.pt --model_config none.yaml --out new/no")[0])


def use_old_programs():
    Path("new/model.yaml").write_text(MLPERF_YAML)
    for name in ("train", "valid"):
        rows = (line.split("\t") for line in Path(f"data/{name}.tsv").read_text().splitlines()[1:])
        items = [
            {"files": [{"fname": path}], "original_duration": float(seconds), "transcript": text}
            for path, seconds, text in rows
        ]
        Path(f"data/{name}.json").write_text(json.dumps(items))
    mlperf = (
        "mlperf-rnnt --model_config new/model.yaml --dataset_dir data --output_dir new/mlperf "
        "--train_manifests train.json --val_manifests valid.json --epochs 2 --epochs_this_job 1 "
        "--warmup_epochs 1 --hold_epochs 1 --lr 0.01 --min_lr 1e-5 --lr_exp_gamma 0.9 "
        "--weight_decay 1e-3 --beta1 0.9 --beta2 0.99 --clip_norm 1 --batch_size 8 "
        "--grad_accumulation_steps 2 --val_batch_size 4 --val_frequency 1 --num_buckets 1 "
        "--max_duration 10 --amp --fp16 --seed 1 --device cpu --target 0.01 --ema 0.9 "
        "--weights_init_scale 0.5 --hidden_hidden_bias_scale 0 --dali_device cpu "
        "--max_symbol_per_sample 20 --save_frequency 1 --keep_milestones 1 --save_best_from 1 "
        "--save_at_the_end --cudnn_benchmark --nodali --num-workers 0 --log_frequency 1 "
        "--prediction_frequency 2 --log_norm --log_file new/mlperf/nvlog.json --mlperf "
        "--fb5logger new/mlperf/fb5.log --fb5config tiny --set decode.max_symbols_per_frame=2"
    )
    command(mlperf)
    show("mlperf-rnnt", saved_steps("new/mlperf"), call(mlperf)[0])
    events = re.findall(r":::MLLOG (.*)", command(f"{mlperf} --resume"))
    show("--resume", saved_steps("new/mlperf"))
    show_files("new/mlperf", "nvlog.json RNNT.log fb5.log")
    keys = [json.loads(event)["key"] for event in events]
    show_keys("MLPerf's log", keys, "run_start global_batch_size eval_accuracy run_stop")

    tfasr = (
        "tfasr --config new/tfasr.yml --tfrecords --tbs 4 --ebs 2 --max_ckpts 3 --devices 0 --mxp "
        "--cache"
    )
    stored_yaml = Path("data/tfasr.yml").read_text()
    Path("new/tfasr.yml").write_text(stored_yaml.replace("runs/tfasr", "new/tfasr"))
    command(tfasr)
    show("tfasr", saved_steps("new/tfasr"), len(list(Path("shards").glob("*.tfrecord"))))

    ernie = (
        "ernie --ernie_config_file data/ernie_config.json --vocab_file data/vocab.txt --preln true "
        "--init_checkpoint runs/ernie --global_steps 4 --max_seq_len 24 --epoch 9 "
        "--data_dir data/stories.txt --output_dir new/ernie --global_bsz 8 --micro_bsz 4 "
        "--grad_merge 2 --do_eval true --eval_data_path data/held-out.txt --eval_batch_size 4 "
        "--eval_steps 6 --num_train_steps 6 --warmup_steps 1 --learning_rate 1e-3 "
        "--weight_decay 0.01 --use_lamb t --save_steps 1 --log_steps 1 --use_sop 1 --seed 1 "
        "--random_seed 2 --debug false --use_amp false --use_recompute true --use_offload false "
        "--num_dp 1 --num_sharding 1 --num_mp 1 --num_pp 1 --use_sharding false "
        "--use_hybrid_dp true --set optim.clip_norm=2"
    )
    command(ernie)
    show("ernie", saved_steps("new/ernie"))
    for line in (f"{mlperf} --ckpt runs/lstm --local_rank 0", tfasr, ernie):
        config = yaml.safe_load(command(f"{line} --print_config"))
        show(f"{line.split()[0]} --print_config gives a mapping", isinstance(config, dict))

    Path("new/script.py").write_text(
        "import os, sys\nprint('script', os.environ['PADDLE_TRAINER_ID'], *sys.argv[1:])\n"
    )
    command(
        "launch --node_ips 127.0.0.1 --node_id 0 --current_node_ip 127.0.0.1 --nproc_per_node 1 "
        "--selected_gpus 0 --split_log_path new/log --log_prefix my. --print_config false "
        "--random_seed 7 --master_port 0 --max_restarts 0 new/script.py --flag 1"
    )
    show("launch", re.findall(r"^script .*", Path("new/log/my.job.log.0").read_text(), re.M))


def show_fields(options, released):
    fields = dataclasses.asdict(options)
    show(type(options).__name__, {name: fields[name] for name in released.split()})


def use_model_maker():
    text = text_classifier
    hparams = BaseHParams(
        learning_rate=0.01,
        batch_size=8,
        epochs=2,
        steps_per_epoch=1,
        class_weights={0: 2.0},
        shuffle=True,
        export_dir="new/maker-base",
        distribution_strategy="off",
        num_gpus=0,
        tpu="",
    )
    show_refusal("no such strategy", ValueError, BaseHParams, 0, 1, 1, distribution_strategy="x")
    show_fields(text.AverageWordEmbeddingHParams(), "learning_rate batch_size epochs shuffle")
    show_fields(text.BertHParams(), "learning_rate batch_size epochs weight_decay gamma")
    show_fields(audio_classifier.HParams(), "learning_rate batch_size epochs shuffle")
    released = "seq_len wordvec_dim do_lower_case vocab_size dropout_rate"
    show_fields(text.AverageWordEmbeddingModelOptions(), released)
    show_fields(text.BertModelOptions(), "seq_len do_fine_tuning dropout_rate init")
    names = "AVERAGE_WORD_EMBEDDING_CLASSIFIER BERT_CLASSIFIER MOBILEBERT_CLASSIFIER"
    show_keys("SupportedModels", text.SupportedModels.__members__, names)
    show_keys("BertOptimizer", text.BertOptimizer.__members__, "ADAMW LAMB")
    show_refusal("for_float16", ValueError, quantization.QuantizationConfig.for_float16)
    show_refusal("for_int8", ValueError, quantization.QuantizationConfig.for_int8, None)

    columns = text.CSVParams("a", "b", fieldnames=["a", "b"], delimiter=",", quotechar='"')
    show("with fieldnames", len(text.Dataset.from_csv("data/topics.csv", columns, shuffle=False)))
    columns = text.CSVParams(text_column="text", label_column="label")
    data = text.Dataset.from_csv(filename="data/topics.csv", csv_params=columns)
    train, test = data.split(0.75)
    show("Dataset", data.size, data.num_classes, data.label_names, len(train), len(test))
    options = text.TextClassifierOptions(
        text.SupportedModels.AVERAGE_WORD_EMBEDDING_CLASSIFIER,
        hparams,
        text.AverageWordEmbeddingModelOptions(seq_len=16, wordvec_dim=4, vocab_size=50),
    )
    with hparams.get_strategy().scope():
        model = text.TextClassifier.create(train, test, options)
    loss, accuracy = model.evaluate(test)
    show("evaluate", loss > 0, 0 <= accuracy <= 1, saved_steps("new/maker-base/run")[-1])
    scores = model.evaluate(test, batch_size=4, return_dict=True)
    show_keys("as a dict", scores, "loss accuracy f1 examples classes confusion")
    show("confusion_matrix", [sum(row) for row in model.confusion_matrix(test)])
    show("classify", list(model.classify([TEXT])[0].scores))
    model.export_labels("new/labels", label_filename="classes.txt")
    show("export_labels", Path("new/labels/classes.txt").read_text().split())
    dynamic = quantization.QuantizationConfig.for_dynamic()
    show_graph(model.export_model("model.onnx", quantization_config=dynamic))
    show_files("new/maker-base", "model.onnx labels.txt vocab.txt export.json run")
    released = f"{EXPORT_KEYS} lowercase max_length word_pattern"
    show_keys("export.json", read_json("new/maker-base/export.json"), released)

    options = text.TextClassifierOptions(
        supported_model=text.SupportedModels.BERT_CLASSIFIER,
        hparams=text.BertHParams(
            batch_size=16,
            epochs=1,
            class_weights="balanced",
            end_learning_rate=1e-6,
            optimizer=text.BertOptimizer.LAMB,
            export_dir="new/maker-bert",
        ),
        model_options=text.BertModelOptions(16, do_fine_tuning=False, init="runs/converted"),
    )
    model = text.TextClassifier.create(train_data=train, validation_data=None, options=options)
    show("a BERT", saved_steps("new/maker-bert/run"), list(model.classify([TEXT])[0].scores))

    train, test = audio_classifier.Dataset.from_folder("data/sounds", shuffle=True).split(0.75)
    options = audio_classifier.AudioClassifierOptions(
        hparams=audio_classifier.HParams(batch_size=4, epochs=1, export_dir="new/maker-audio"),
        init="runs/conformer",
        train_whole_model=False,
    )
    model = audio_classifier.AudioClassifier.create(train, test, options)
    show("audio", saved_steps("new/maker-audio/run"), list(model.classify([CLIP])[0].scores))
    show("its evaluate", len(model.evaluate(test)))


if __name__ == "__main__":
    Path("new").mkdir()
    for part in (
        use_the_loss,
        use_loaded_models,
        make_mistakes,
        train_from_python,
        start_from_other_weights,
        use_released_config_keys,
        decode_with_commands,
        use_other_commands,
        export_and_convert,
        use_old_programs,
        use_model_maker,
    ):
        print(f"# {part.__name__}")
        part()
