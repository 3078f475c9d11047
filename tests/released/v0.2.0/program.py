"""A user's program for elocute 0.2.0. It follows that release's manual, and uses nothing else.

It runs in a folder with this release's `data/` and `runs/`, and prints `program.txt`. Numbers come
from the stored runs and from the loss. Of new runs it prints only the structure, since recipes may
be retuned; and of JSON, whether the released keys are there, since more may be added.
"""

import contextlib
import io
import json
import math
from pathlib import Path
from typing import Annotated

import soundfile
import torch
from torch import nn

import elocute
from elocute.cli import main
from elocute.extend import (
    FREE,
    Encoder,
    EncoderConfig,
    LossTermConfig,
    ModelConfig,
    OptimizerConfig,
    SimpleTaskConfig,
    nested,
)
from elocute.loss import forced_align, tdt_loss

CLIP = "data/tones/valid-2.flac"
TEXT = "the cat sat down"
BRIEF = "train.max_steps=2", "data.batch_size=4"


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


def command(line, *more):
    stdout = io.StringIO()
    try:
        with contextlib.redirect_stdout(stdout):
            main([*line.split(), *more])
    except SystemExit as end:
        if end.code:
            raise SystemExit(f"elocute {line} ended with status {end.code}") from None
    return stdout.getvalue()


def answer_of(line, *more):
    return json.loads(command(line, *more, "--json").splitlines()[0])


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def wave(*shape, phase):
    """Fixed inputs that depend on no random generator."""
    places = torch.arange(math.prod(shape), dtype=torch.float64)
    return (places * places * 0.37 + phase).sin().float().view(shape).requires_grad_()


def use_the_tdt_loss():
    tensors = wave(2, 6, 8, phase=0), wave(2, 4, 8, phase=1), wave(8, 8, phase=2), wave(8, phase=3)
    labels = torch.tensor([[1, 3, 2], [2, 1, 1]]), torch.tensor([6, 4]), torch.tensor([3, 2])
    loss = tdt_loss(*tensors, *labels, durations=[0, 1, 2], sigma=0.02)
    show("tdt_loss", loss, [x.norm() for x in torch.autograd.grad(loss, tensors)])
    show("forced_align", *forced_align(*tensors, *labels, durations=[0, 1, 2]))


def decode_from_python():
    model = elocute.load("runs/timed-ctc", device="cpu", precision="fp32")
    samples, rate = soundfile.read(CLIP, dtype="float32")
    whole, _ = soundfile.read(CLIP, dtype="int16")
    forms = [CLIP, (samples, rate), torch.from_numpy(samples), (whole, rate)]
    show("arrays", model.transcribe([*forms, {"array": samples, "sampling_rate": rate}]))
    show("with a rate", model.transcribe([samples], sample_rate=rate))
    show("the model", model.sample_rate, model.frame_seconds, model.device.type)
    (transcript,) = model.recognize([CLIP], beam=4, hot_words=["re :2"])
    text, words, alternatives = transcript
    show("a transcript", text, alternatives[0], transcript.language, transcript.confidence)
    show("words", [[*word, word.confidence] for word in words])
    show("subtitles", transcript.srt(), transcript.vtt())
    options = {"lm": "data/tones.arpa", "lm_weight": 0.3, "lm_bonus": 1.0, "vad": False}
    (transcript,) = elocute.transcribe(model, [CLIP], punctuate="runs/punctuator", **options)
    show("with a language model, punctuated", transcript.text)
    heard = elocute.listen(model, soundfile.blocks(CLIP, blocksize=1600), vad=False)
    show("listen", [utterance.text for utterance in heard])
    show("another head", elocute.load("runs/parakeet").transcribe([CLIP], head="ctc"))
    (transcript,) = elocute.load("runs/whisper-lora").recognize([CLIP], language="en")
    show("Whisper", transcript.text, transcript.language)


def use_text_models():
    (entities,) = elocute.load("runs/tagger").tag([TEXT])
    show("tag", [[x.text, x.label, x.start, x.end] for x in entities])
    show("punctuate_words", elocute.load("runs/punctuator").punctuate_words([TEXT.split()]))
    (found,) = elocute.load("runs/answerer").answer([("what", TEXT)], may_abstain=False)
    show("answer", found.text, found.start, found.end, found.score)
    model = elocute.load("runs/several-labels")
    show("labels", model.labels, model.classify([TEXT])[0].labels)
    show("pseudo_log_likelihoods", elocute.load("runs/bert").pseudo_log_likelihoods([TEXT]))
    show_keys("tag --json", answer_of("tag runs/tagger", TEXT), "text entities")
    show("punctuate", command("punctuate runs/punctuator", TEXT))
    found = answer_of("answer runs/answerer what --passage", TEXT)
    show_keys("answer --json", found, "question text start end score")
    show_keys("--pair", answer_of("classify runs/pairs-lora do --pair", TEXT), "label scores")


def score_and_compare():
    result = elocute.evaluate("runs/timed-ctc", "data/scored.jsonl", by="speaker", normalize=True)
    show("evaluate", result.metrics["wer"], result.metrics["cer"], list(result.details["groups"]))
    worst = result.worst[0]
    show("the worst", worst.reference, worst.output, worst.errors, len(result.rows))
    pair = elocute.compare("runs/parakeet", "data/details.jsonl", "data/scored.jsonl")
    show("with stored details", pair.metric, pair.examples, pair.first, pair.second)
    show("the difference", pair.difference, pair.significant, pair.resampled)
    command("eval runs/parakeet --data data/scored.jsonl --beam 2 --details new/details.jsonl")
    released = read_lines("data/details.jsonl")[0]
    show_keys("--details", read_lines("new/details.jsonl")[0], " ".join(released))
    pair = answer_of("compare runs/parakeet runs/parakeet --data data/scored.jsonl --second beam=2")
    show_keys("compare --json", pair, "names metric first second difference interval p_value")
    facts = elocute.check("data/scored.jsonl", model="runs/timed-ctc")
    show("check", facts["examples"], facts["problems"], len(facts["suspects"]))


def use_stored_results():
    page = elocute.report("runs/timed-ctc", "new/report.html", audio=False).read_text()
    show("the report has them", [x in page for x in ("scored.jsonl", "14.3%", "33.3%", "parakeet")])
    exported = elocute.export("runs/timed-ctc", "elocute", "new/shipped", license="apache-2.0")
    card = Path("new/shipped/README.md").read_text()
    show("the card has them", [x in card for x in ("scored.jsonl", "14.3%", "apache-2.0")])
    show_keys("its record", exported.record, "version elocute format task")
    released = "components weights checkpoints last_validation untouched_validation"
    show_keys("info", elocute.info("runs/whisper"), released)


def make_corpora():
    made = elocute.label("runs/timed-ctc", ["data/sounds/mi"], "new/labels.jsonl", vad=False)
    show("label", made.kept.path.name, made.kept.utterances, made.doubtful.utterances)
    released = "audio_filepath offset duration text confidence labelled_by"
    show_keys("an entry", read_lines(made.kept.path)[0], released)
    command("align runs/timed-ctc data/taught.jsonl --max-wer 1 --out new/cut.jsonl --srt")
    show_keys("align", read_lines("new/cut.jsonl")[0], "audio_filepath offset duration text words")
    elocute.lm("data/train.jsonl", "new/words.arpa", order=2, units="words")
    show("lm", command(f"transcribe runs/transducer {CLIP} --lm new/words.arpa --lm-weight 0.3"))
    command(f"transcribe runs/attention {CLIP} --srt --vtt --out new/subtitles")
    show_files("new/subtitles", "valid-2.srt valid-2.vtt")
    line = answer_of(f"transcribe runs/whisper-lora {CLIP} --timestamps --language en")
    show_keys("transcribe --json", line, "path text words language confidence")


def export_and_come_back():
    command("export runs/parakeet --format nemo --out new/nemo")
    show("a .nemo file", elocute.load("new/nemo/model.nemo").transcribe([CLIP]))
    command("convert new/nemo/model.nemo model.encoder.local_frames=128 --out new/long")
    show("converted", elocute.load("new/long").transcribe([CLIP]))


@elocute.register("stacked")
class StackedConfig(EncoderConfig):
    width: int = 8
    gain: Annotated[float, FREE] = 1.0

    def build(self, frontend, dropout):
        return Stacked(self, frontend)


class Stacked(Encoder):
    stride = 2

    def __init__(self, config, frontend):
        super().__init__(config, frontend)
        self.width = config.width
        self.input = nn.Linear(self.stride * frontend.bins, self.width)

    def encode(self, features, lengths):
        padded = nn.functional.pad(features, (0, 0, 0, -features.shape[1] % self.stride))
        return self.input(padded.reshape(len(padded), -1, self.stride * padded.shape[2]))


@elocute.register("small_frames")
class SmallFrames(LossTermConfig):
    def loss(self, outputs, model, layers):
        return outputs["frames"].square().mean((1, 2))


@elocute.register("sgd")
class SgdConfig(OptimizerConfig):
    momentum: float = 0.9

    def build(self, groups):
        return torch.optim.SGD(groups, momentum=self.momentum)


class LengthModelConfig(ModelConfig):
    width: int = 1


@elocute.register("lengths")
class LengthTask(SimpleTaskConfig):
    model: LengthModelConfig = nested()

    def build_model(self, folder):
        return nn.Linear(1, self.model.width)

    def loss(self, model, examples):
        lengths = torch.tensor([[float(len(example["text"]))] for example in examples])
        return (model(lengths) - lengths).square().mean(1)


class Recorder(elocute.Callback):
    def __init__(self):
        self.events = []

    def on_start(self, state):
        self.events.append(f"start of {state.total_steps}")

    def on_step(self, state, values):
        self.events.append(f"step {state.step}, {'loss' in values}")

    def on_validation(self, state, record):
        self.events.append(f"validation, {'valid_wer' in record}")

    def on_end(self, state):
        self.events.append(f"end, {state.folder.name}")


def train_and_extend():
    samples, rate = soundfile.read(CLIP, dtype="float32")
    examples = [
        {"audio": samples, "sample_rate": rate, "text": "do re"},
        {"audio": "data/tones/valid-1.flac", "text": "re do"},
    ]
    recorder = Recorder()
    settings = "model.encoder=stacked model.head=ctc optim.name=sgd tokenizer.kind=characters"
    run = elocute.train(
        "conformer-tiny",
        *(*settings.split(), "loss_terms.small_frames.weight=0.1", *BRIEF),
        data=examples,
        valid_data=examples,
        out="new/own",
        callbacks=[recorder],
    )
    show("callbacks", recorder.events)
    show_keys("its log", read_lines(run / "metrics.jsonl")[0], "loss loss_small_frames")
    run = elocute.train({"task": "lengths"}, *BRIEF, data="data/train.jsonl", out="new/lengths")
    show("a task", type(elocute.load(run)).__name__)

    tuning = (
        "model.init=runs/exported",
        "data.train=data/train.jsonl",
        "data.valid=data/valid.jsonl",
    )
    run = elocute.train("finetune", *tuning, *BRIEF, "optim.lr=1e-6", out="new/from-export")
    show("tuned from an export", elocute.load(run).transcribe([CLIP]))
    for name in ("whisper-lora", "timed-ctc", "tagger"):
        command(f"train runs/{name}/config.yaml train.job_steps=1 --out runs/{name}")
        show(
            f"{name} resumes from its config", read_lines(f"runs/{name}/metrics.jsonl")[-1]["step"]
        )
    show_keys("recipes", elocute.recipes(), "finetune fastconformer-tiny text-tagger punctuation")
    show("init", "extends: finetune" in elocute.init("finetune"))
    show_keys("cache", elocute.cache(), "path limit bytes")


if __name__ == "__main__":
    Path("new").mkdir()
    for part in (
        use_the_tdt_loss,
        decode_from_python,
        use_text_models,
        score_and_compare,
        use_stored_results,
        make_corpora,
        export_and_come_back,
        train_and_extend,
    ):
        print(f"# {part.__name__}")
        part()
