"""The corpora and the random models from which `pin.py` makes its runs."""

import json

import numpy as np
import soundfile
import torch
import transformers

from tests.pretrained.models import wav2vec2_folder, whisper_folder
from tests.text import families

RATE = 16_000
PITCHES = {"do": 400, "re": 900, "mi": 1700, "fa": 3000}
# Whisper's list suppresses the colon, and the tokens of the last word begin with a lone space.
SPELLINGS = {"do": "do", "re": "re", "mi": "mi:", "fa": "ф"}
VALID = ("fa mi", "re do", "do re", "mi")
TAUGHT = ("fa do", "do mi re")
TOPICS = {
    "pets": ["the cat sat down", "a dog ran home"],
    "music": ["do re mi fa", "birds sing"],
    "weather": ["rain fell all night"],
}
PHRASES = [phrase for phrases in TOPICS.values() for phrase in phrases]
ANIMALS = ("cat", "dog", "birds")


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


def write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines))


def write_manifest(path, entries):
    write_lines(path, (json.dumps(entry, ensure_ascii=False) for entry in entries))


def record(data, name, texts, generator):
    entries = []
    for index, text in enumerate(texts):
        path = f"tones/{name}-{index}.flac"
        write_tones(data / path, text.split(), generator)
        entries.append({"audio_filepath": path, "text": text})
    return entries


def spelt(entries):
    return [x | {"text": " ".join(map(SPELLINGS.get, x["text"].split()))} for x in entries]


def write_speech(data, generator):
    orders = (generator.permutation(list(PITCHES))[: 1 + index % 3] for index in range(16))
    texts = [" ".join(words) for words in orders]
    train = record(data, "train", [*texts, *VALID, *TAUGHT], generator)
    valid = record(data, "valid", VALID, generator)
    write_manifest(data / "train.jsonl", train)
    write_manifest(data / "valid.jsonl", valid)
    write_manifest(data / "spelt-train.jsonl", spelt(train))
    write_manifest(data / "spelt-valid.jsonl", spelt(valid[1:3]))  # neither has a barred token
    write_manifest(data / "taught.jsonl", spelt(train[-len(TAUGHT) :]))
    # One word in this is wrong, so that the stored scores are not all zero.
    scored = [x | {"speaker": "ab"[index % 2]} for index, x in enumerate(valid)]
    write_manifest(data / "scored.jsonl", [*scored[:-1], scored[-1] | {"text": "do"}])
    for word in ("do", "re", "mi"):
        for take in range(4):
            write_tones(data / "sounds" / word / f"{take}.flac", [word], generator)


def write_texts(data, generator):
    draw = generator.choice
    for name, count in (("stories.txt", 16), ("held-out.txt", 4)):
        documents = ("".join(f"{line} .\n" for line in draw(PHRASES, 6)) for _ in range(count))
        write_lines(data / name, documents)
    pairs = [draw(PHRASES, 2, replace=False).tolist() for _ in range(24)]
    write_lines(data / "prose.txt", (f"{a.capitalize()}, {b}.\n" for a, b in pairs))
    scores = (f"{a},{b},{generator.uniform(1, 5):.2f}" for a, b in pairs)
    write_lines(data / "pairs.csv", ["text,text_pair,label", *scores])
    lists = (draw(list(TOPICS), 1 + index % 2, replace=False) for index in range(32))
    rows = (f'{" ".join(draw(TOPICS[x]) for x in labels)},"{",".join(labels)}"' for labels in lists)
    write_lines(data / "lists.csv", ["text,label", *rows])
    sentences = (
        "".join(f"{x}\t{'B-ANIMAL' if x in ANIMALS else 'O'}\n" for x in f"{a} {b}".split())
        for a, b in pairs
    )
    write_lines(data / "animals.conll", sentences)
    questions = (
        {
            "question": "what",
            "context": f"{a} {b}",
            "answers": [{"text": b, "answer_start": len(a) + 1}],
        }
        for a, b in pairs
    )
    write_manifest(data / "questions.jsonl", questions)


def write_data(data):
    generator = np.random.default_rng(0)
    write_speech(data, generator)
    write_texts(data, generator)


def write_whisper(folder):
    """With small weights, so that it can learn, and a list that suppresses the colon."""
    whisper_folder(folder, decoder_layers=1)
    config = transformers.WhisperConfig.from_pretrained(folder, encoder_layers=1, init_std=0.1)
    generation = transformers.GenerationConfig.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    generation.suppress_tokens = tokenizer.convert_tokens_to_ids([":", "(", ")"])
    generation.alignment_heads = [[0, 1]]
    torch.manual_seed(0)
    model = transformers.WhisperForConditionalGeneration(config)
    model.generation_config = generation
    model.save_pretrained(folder)


def write_random_models(sources):
    write_whisper(sources / "random-whisper")
    wav2vec2_folder(sources / "wav2vec2", num_conv_pos_embeddings=4)
    small = {"hidden_size": 8, "num_hidden_layers": 1, "intermediate_size": 16}
    families.saved(sources / "bert", "Bert", "ForPreTraining", **small)
    families.saved(sources / "roberta", "Roberta", "ForMaskedLM", **small)
    families.saved(sources / "xlm-roberta", "XLMRoberta", "ForMaskedLM", **small)
    families.saved(sources / "mobilebert", "MobileBert", "Model", num_hidden_layers=1)
    families.saved(sources / "distilbert", "DistilBert", "ForMaskedLM", dim=8, n_layers=1)
