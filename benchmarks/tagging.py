"""Fine-tuning a tagger on WNUT-17, against transformers' Trainer.

Both start from the same model, and have the same epochs, batch size, rate, schedule, precision and
fused AdamW. The Trainer pads each batch to its longest row, as its documentation has it. The time
is from loading the model to the last step. Both are scored by seqeval on the dev set, at each
word's first token. `--only` runs one of the two, so that each can have a core to itself.
"""

import argparse
import tempfile
import time
from pathlib import Path

import torch
import transformers
from seqeval.metrics import f1_score

import elocute
from elocute.data.text.tagged import TagColumns, TaggedText, read_tagged

BATCH_SIZE = 16
RATE = 5e-5
Tags = list[list[str]]


def ours(flags: argparse.Namespace, dev: list[TaggedText], folder: str) -> tuple[float, Tags]:
    settings = [f"model.init={flags.model}", f"data.train={flags.corpus / 'train.conll'}"]
    settings += [f"train.epochs={flags.epochs}", f"train.precision={flags.precision}"]
    settings += [f"optim.lr={RATE}", f"data.batch_size={BATCH_SIZE}", "data.valid_fraction=0"]
    start = time.perf_counter()
    run = elocute.train("text-tagger", *settings, out=folder)
    seconds = time.perf_counter() - start
    return seconds, elocute.load(run).tag_words([text.words for text in dev])


def theirs(flags: argparse.Namespace, dev: list[TaggedText], folder: str) -> tuple[float, Tags]:
    start = time.perf_counter()
    train = read_tagged([flags.corpus / "train.conll"], TagColumns(), [])
    names = sorted({tag for text in train for tag in text.tags})
    tokenizer = transformers.AutoTokenizer.from_pretrained(flags.model)
    transformers.set_seed(0)
    model = transformers.AutoModelForTokenClassification.from_pretrained(
        flags.model, num_labels=len(names)
    )

    def encoded(text: TaggedText) -> tuple[dict[str, list[int]], dict[int, int]]:
        row = tokenizer(text.words, is_split_into_words=True)
        firsts = {word: row.word_ids().index(word) for word in row.word_ids() if word is not None}
        labels = [-100] * len(row.input_ids)
        for word, place in firsts.items():
            labels[place] = names.index(text.tags[word])
        return {**row, "labels": labels}, firsts

    arguments = transformers.TrainingArguments(
        folder,
        per_device_train_batch_size=BATCH_SIZE,
        learning_rate=RATE,
        weight_decay=0.01,
        num_train_epochs=flags.epochs,
        warmup_steps=round(0.1 * flags.epochs * len(train) / BATCH_SIZE),
        optim="adamw_torch_fused",
        bf16=flags.precision == "bf16",
        use_cpu=True,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    collator = transformers.DataCollatorForTokenClassification(tokenizer)
    rows = [encoded(text)[0] for text in train]
    transformers.Trainer(model, arguments, collator, rows).train()
    seconds = time.perf_counter() - start

    guesses = []
    for text in dev:
        row, firsts = encoded(text)
        with torch.no_grad():
            ids = model.eval()(torch.tensor([row["input_ids"]])).logits[0].argmax(1)
        guesses.append(
            [names[ids[firsts[x]]] if x in firsts else "O" for x in range(len(text.words))]
        )
    return seconds, guesses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--model", default="distilbert/distilbert-base-uncased")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--only", choices=["ours", "theirs"])
    flags = parser.parse_args()
    dev = read_tagged([flags.corpus / "dev.conll"], TagColumns(), [])
    for train in (ours, theirs):
        if flags.only in (None, train.__name__):
            with tempfile.TemporaryDirectory() as folder:
                seconds, guesses = train(flags, dev, folder)
            f1 = f1_score([text.tags for text in dev], guesses)
            print(f"{train.__name__}: {seconds:.0f} s, entity F1 {f1:.1%}", flush=True)


if __name__ == "__main__":
    main()
