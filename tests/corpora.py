"""Small corpora for the tests: made of tones, or the real ones if they are at hand."""

import io
import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.skips import data_folder

WORDS = {"do": 400, "re": 900, "mi": 1700, "fa": 3000}
SMALL_MODEL = (
    "model.encoder.blocks=1",
    "model.encoder.width=32",
    "model.encoder.subsampling_channels=4",
    "model.head.joiner.width=32",
    "model.head.predictor.width=16",
    "data.batch_size=4",
    "data.cache=false",
    "train.device=cpu",
)


def small_model(*settings):
    """`SMALL_MODEL` without the keys that the kinds in `settings` lack, and then `settings`."""
    kinds = dict(setting.split("=", 1) for setting in settings)
    head = kinds.get("model.head", kinds.get("model.head.kind", "transducer"))
    encoder = kinds.get("model.encoder", kinds.get("model.encoder.kind", "conformer"))
    lacking = []
    if head not in ("transducer", "tdt"):
        lacking.append("model.head.")
    if encoder not in ("conformer", "fastconformer", "tfasr"):
        lacking += ["model.encoder.blocks", "model.encoder.subsampling_channels"]
    small = (x for x in SMALL_MODEL if not x.startswith(tuple(lacking)))
    return *small, *(x for x in settings if x not in SMALL_MODEL)


LEARNS_TONES = (
    *("train.max_steps=600", "train.ema_decay=0"),
    *("optim.name=adamw", "optim.lr=1e-2", "optim.weight_decay=0.2"),
    *("augment.frequency_masks=0", "augment.time_masks=0", "decode.segment_seconds=2"),
)
SMALL_BERT = (
    *("model.bert.width=32", "model.bert.max_positions=40", "model.bert.types=4"),
    *("data.max_length=32", "data.batch_size=16", "tokenizer.vocab_size=100", "train.device=cpu"),
)
PHRASES = ("do re mi fa", "the cat sat down", "a dog ran home", "birds sing", "rain fell all night")


def story_file(path):
    """Documents of stock phrases, so that any word follows from its neighbours."""
    generator = np.random.default_rng(0)
    documents = (generator.choice(PHRASES, generator.integers(3, 20)) for _ in range(60))
    path.write_text("\n".join("".join(f"{line} .\n" for line in lines) for lines in documents))
    return path


def real_data(name):
    root = data_folder()
    if not (root / name).exists():
        pytest.skip(f"needs the corpus {name} under $ELOCUTE_TEST_DATA")
    return root / name


def sing(text, rate=16_000, seed=0):
    """Each word is a tone of its own pitch."""
    generator = np.random.default_rng(seed)
    pieces = [np.zeros(rate // 10)]
    for word in text.split():
        t = np.arange(int(rate * generator.uniform(0.15, 0.25))) / rate
        pieces += [0.3 * np.sin(2 * np.pi * WORDS[word] * t) * np.hanning(len(t)), pieces[0]]
    samples = np.concatenate(pieces)
    noise = 0.002 * (rate / 16_000) ** 0.5  # as loud in each hertz, whatever the rate
    return (samples + generator.normal(0, noise, len(samples))).astype(np.float32)


def blends(first, second):
    """From one word to the other. Where a model changes its mind varies with the machine."""
    ends = sing(first)[:5600], sing(second)[:5600]
    return [(1 - x) * ends[0] + x * ends[1] for x in np.arange(0.1, 1, 0.05, np.float32)]


def encode(path, samples, rate, codec, start=0.0, gap=None, video=False, bit_rate=0, **options):
    """Writes mono samples through FFmpeg, from `start` on, and without those in the span `gap`."""
    import av

    with av.open(path, "w", options=options) as container:
        picture = video and container.add_stream("mpeg4", 10, width=16, height=16)
        stream = container.add_stream(codec, rate, layout="mono")
        if bit_rate:
            stream.bit_rate = bit_rate
        for number in range(10 * bool(picture)):
            frame = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8), "rgb24")
            frame.pts = number
            container.mux(picture.encode(frame))
        frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
        frame.sample_rate, frame.pts = rate, round(start * rate)
        for packet in [*stream.encode(frame), *stream.encode(None)]:
            if not (gap and gap[0] <= packet.pts * packet.time_base < gap[1]):
                container.mux(packet)
    return str(path)


def write_shards(manifest, folder, count, suffix="tar"):
    """The manifest's utterances as WebDataset shards."""
    folder.mkdir(parents=True, exist_ok=True)
    entries = entries_of(manifest)
    for number, part in enumerate(np.array_split(range(len(entries)), count)):
        mode = "w:gz" if suffix.endswith("gz") else "w"
        with tarfile.open(folder / f"s-{number:02d}.{suffix}", mode) as shard:
            for index in part:
                audio = Path(entries[index]["audio_filepath"])
                files = {audio.suffix: audio.read_bytes(), ".txt": entries[index]["text"].encode()}
                for ending, data in files.items():
                    member = tarfile.TarInfo(f"{index}{ending}")
                    member.size = len(data)
                    shard.addfile(member, io.BytesIO(data))
    return folder


def write_manifest(path, entries):
    path.write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    return path


def tone_corpus(folder, count, seed=0):
    folder.mkdir(parents=True, exist_ok=True)
    generator, entries = np.random.default_rng(seed), []
    for index in range(count):
        text = " ".join(generator.choice(list(WORDS), generator.integers(1, 5)))
        soundfile.write(folder / f"{index}.wav", sing(text, seed=seed + index), 16_000)
        entries.append({"audio_filepath": f"{index}.wav", "text": text, "speaker": index % 14})
    return write_manifest(folder / "manifest.jsonl", entries)


def copy_of_run(run, folder):
    """Without the results that other tests may be writing in it."""
    return shutil.copytree(run, folder, ignore=shutil.ignore_patterns("results"))


def entries_of(manifest):
    """Its entries, with paths that hold anywhere."""
    entries = map(json.loads, manifest.read_text().splitlines())
    return [e | {"audio_filepath": str(manifest.parent / e["audio_filepath"])} for e in entries]


def topic_table(path):
    topics = {"<b>pets": PHRASES[1:3], "music": PHRASES[::3], "weather": PHRASES[4:]}
    draw, fillers = np.random.default_rng(0).choice, ["so", "well", "then", "oh", "now"]
    rows = (
        f'"{draw(fillers)}, {draw(phrases)} {draw(fillers)}",{label}\n'
        for _ in range(40)
        for label, phrases in topics.items()
    )
    path.write_text("text,label\n" + "".join(rows))
    return path


def sound_folder(folder):
    for word in list(WORDS)[:3]:
        (folder / word).mkdir(parents=True)
        for take in range(8):
            soundfile.write(folder / word / f"{take}.wav", sing(word, seed=take), 16_000)
    return folder


def sherpa_transcripts(folder, clips):
    """What the real sherpa-onnx hears in the clips, given the export in `folder`."""
    from elocute.speech.sherpa.runner import transcripts

    return list(transcripts(folder, json.loads((folder / "export.json").read_text()), clips))


def recital_file(path, seconds):
    """Writes that long a run of phrases; gives each one's text, start and end."""
    draw, parts, phrases = np.random.default_rng(5), [], []
    while (start := sum(map(len, parts)) / 16_000) < seconds:
        text = " ".join(draw.permutation(list(WORDS))[: draw.integers(2, 4)])
        parts += [sing(text, seed=len(parts)), draw.normal(0, 0.002, 3000)]
        phrases.append((text, start, start + len(parts[-2]) / 16_000))
    soundfile.write(path, np.concatenate(parts), 16_000)
    return phrases


def ctc_tone_run(made_once, manifest):
    """A CTC recogniser that has learnt the tones."""
    import elocute

    def make(folder):
        data = f"data.train={tone_corpus(folder / 'more', 300, 99)}", f"data.valid={manifest}"
        settings = small_model(*LEARNS_TONES, "model.head=ctc", "train.max_steps=400")
        elocute.train("conformer-tiny", *data, *settings, out=folder / "run")

    return made_once("ctc-tone-run", make) / "run"


def with_pauses(manifest, folder):
    """A stream meets hush and silence, in which a model that never heard any may find words."""
    entries, generator = entries_of(manifest), np.random.default_rng(0)
    for index, entry in enumerate(entries):
        samples, rate = soundfile.read(entry["audio_filepath"])
        before, after = generator.normal(0, 0.002, (2, rate // 2))
        entry["audio_filepath"] = str(folder / f"{index}.wav")
        soundfile.write(entry["audio_filepath"], np.r_[before, samples, after * (index % 2)], rate)
    return write_manifest(folder / "paused.jsonl", entries)


def streaming_tone_run(made_once, manifest):
    """A streaming transducer of two blocks that has learnt the tones, as has its CTC head."""
    import elocute

    def make(folder):
        paused = with_pauses(manifest, folder)
        data = f"data.train=[{manifest},{paused}]", f"data.valid={manifest}"
        settings = *SMALL_MODEL, *LEARNS_TONES, "train.max_steps=400", "model.encoder.blocks=2"
        settings += "model.encoder.chunk_frames=4", "model.encoder.left_frames=6"
        settings += ("model.head.predictor.context=2",)
        elocute.train("conformer-streaming", *data, *settings, out=folder / "run")

    return made_once("streaming-tone-run", make) / "run"


def sound_run(made_once):
    """An audio classifier, with the recordings that it has learnt in `sounds` beside it."""
    import elocute

    def make(folder):
        data = f"data.train={sound_folder(folder / 'sounds')}"
        settings = *SMALL_MODEL[:3], "train.max_steps=30"
        elocute.train("audio-classifier", data, *settings, out=folder / "run")

    return made_once("classifier-of-tones", make) / "run"
