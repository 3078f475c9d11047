"""Fine-tuning a tagger on WNUT-17, against transformers' Trainer.

Both start from the same model, and have the same epochs, batch size, rate, schedule, precision and
fused AdamW. The Trainer pads each batch to its longest row, as its documentation has it. The time
is from loading the model to the last step. Both are scored by seqeval on the dev set, at each
word's first token. The two take turns, a step at a time, so a machine's changes of pace fall on
both alike.
"""

import argparse
import contextlib
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

import torch
import transformers
from seqeval.metrics import f1_score
from torch.optim.optimizer import register_optimizer_step_post_hook

import elocute
from elocute.text.data.tagged import TagConfig, TaggedText, read_tagged

BATCH_SIZE = 16
RATE = 5e-5
Tags = list[list[str]]
Tagger = Callable[[list[TaggedText]], Tags]


def ours(flags: argparse.Namespace, folder: str) -> Tagger:
    settings = [f"model.init={flags.model}", f"data.train={flags.corpus / 'train.conll'}"]
    settings += [f"train.epochs={flags.epochs}", f"train.precision={flags.precision}"]
    settings += [f"optim.lr={RATE}", f"data.batch_size={BATCH_SIZE}", "data.valid_fraction=0"]
    run = elocute.train("text-tagger", *settings, out=folder)
    return lambda texts: elocute.load(run).tag_words([text.words for text in texts])


def theirs(flags: argparse.Namespace, folder: str) -> Tagger:
    train = read_tagged([flags.corpus / "train.conll"], TagConfig())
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

    @torch.no_grad()
    def tags_of(text: TaggedText) -> list[str]:
        row, firsts = encoded(text)
        ids = model.eval()(torch.tensor([row["input_ids"]])).logits[0].argmax(1)
        return [names[ids[firsts[x]]] if x in firsts else "O" for x in range(len(text.words))]

    return lambda texts: list(map(tags_of, texts))


def take_turns(
    train: Callable[[argparse.Namespace, str], Tagger], flags: argparse.Namespace, peer: Connection
) -> None:
    waits = []

    def wait_for_turn(*_: object) -> None:
        began = time.perf_counter()
        with contextlib.suppress(EOFError, ConnectionError):  # the other has finished
            peer.send(None)
            peer.recv()
        waits.append(time.perf_counter() - began)

    if train is theirs:
        peer.recv()  # so that only one of the two runs at a time
    wait_for_turn()
    register_optimizer_step_post_hook(wait_for_turn)
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        tagger = train(flags, folder)
        seconds = time.perf_counter() - start - sum(waits[1:])
        dev = read_tagged([flags.corpus / "dev.conll"], TagConfig())
        f1 = f1_score([text.tags for text in dev], tagger(dev))
    print(f"{train.__name__}: {seconds:.0f} s, entity F1 {f1:.1%}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--model", default="distilbert/distilbert-base-uncased")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    flags = parser.parse_args()
    context = multiprocessing.get_context("spawn")
    sides = []
    for train, end in zip((ours, theirs), context.Pipe(), strict=True):
        sides.append(context.Process(target=take_turns, args=(train, flags, end)))
        sides[-1].start()
        end.close()
    for side in sides:
        side.join()
    raise SystemExit(any(side.exitcode for side in sides))


if __name__ == "__main__":
    main()
