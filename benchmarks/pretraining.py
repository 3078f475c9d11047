"""Real tokens a second: elocute's trainer, and transformers' Trainer with BertForPreTraining.

Both take the same rows, with the same masks, in the same batches; the Trainer's are padded to each
batch's longest. Both have BERT's vocabulary, dropout of 0.1, fused AdamW and clipping. They take
turns step by step, so that drift in the machine's speed falls on both. The Trainer's rows are ready
made, while ours are drawn within the time.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download

from elocute.engine.position import Position
from elocute.engine.step.step import TrainStep
from elocute.run.building import build_task
from elocute.run.resolve.config import build_config
from elocute.run.resolve.drafting import draft_of
from elocute.runtime.messages import only_errors
from elocute.store.folder import RunFolder

SIZES = {"tiny": (2, 128, 2, 32, 22), "base": (12, 768, 12, 16, 8)}  # and batch size, and steps
WARM_UP = 2


def padded(batches: list) -> dict[str, torch.Tensor]:
    (rows,) = batches
    ids, types, mask = np.zeros((3, len(rows), max(len(row.ids) for row in rows)), np.int64)
    labels = np.full_like(ids, -100)
    for i, row in enumerate(rows):
        ids[i, : len(row.ids)], types[i, : len(row.ids)], mask[i, : len(row.ids)] = (
            row.ids,
            row.types,
            1,
        )
        labels[i, row.places] = row.targets
    arrays = {"input_ids": ids, "token_type_ids": types, "attention_mask": mask, "labels": labels}
    arrays["next_sentence_label"] = np.array([-100 if row.label < 0 else row.label for row in rows])
    return {name: torch.from_numpy(x) for name, x in arrays.items()}


def measure(text: Path, size: str, folder: Path) -> str:
    layers, width, heads, batch_size, steps = SIZES[size]
    settings = [f"data.train={text}", f"data.batch_size={batch_size}", "optim.lr=1e-4"]
    settings += [
        f"tokenizer.path={hf_hub_download('google/bert_uncased_L-2_H-128_A-2', 'vocab.txt')}"
    ]
    settings += [
        f"model.bert={{layers: {layers}, width: {width}, heads: {heads}, attention_dropout: 0.1}}"
    ]
    config = build_config(draft_of("bert-tiny", settings))
    device = torch.device("cpu")
    with only_errors():
        task = build_task(config, RunFolder(folder), device, sources={})
    train_step = TrainStep(task, config.engine, Position(steps, steps), device)
    source = task.batches(0)
    again = task.batches(0)
    batches, ours, theirs = [next(again) for _ in range(steps)], [], []

    class TakingTurns(transformers.TrainerCallback):
        began = time.perf_counter()

        def on_step_end(self, *_, **__):
            theirs.append((middle := time.perf_counter()) - self.began)
            train_step.run(next(source))
            self.began = time.perf_counter()
            ours.append(self.began - middle)

    class InOrder(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(batches)

    shape = {"num_hidden_layers": layers, "hidden_size": width, "num_attention_heads": heads}
    model = transformers.BertForPreTraining(
        transformers.BertConfig(**shape, intermediate_size=4 * width)
    )
    quiet = {
        "save_strategy": "no",
        "report_to": [],
        "disable_tqdm": True,
        "remove_unused_columns": False,
    }
    arguments = transformers.TrainingArguments(
        str(folder),
        per_device_train_batch_size=1,
        max_steps=steps,
        use_cpu=True,
        optim="adamw_torch_fused",
        **quiet,
    )
    trainer = transformers.Trainer(model, arguments, padded, InOrder(), callbacks=[TakingTurns()])
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()
    tokens = sum(map(task.work, batches[WARM_UP:]))
    places = sum(padded([batch])["input_ids"].numel() for batch in batches[WARM_UP:])
    fast, slow = (tokens / sum(times[WARM_UP:]) for times in (ours, theirs))
    return (
        f"{size}: elocute {fast:,.0f} tokens/s, Trainer {slow:,.0f} "
        f"({1 - tokens / places:.0%} of its places are padding), ratio {fast / slow:.2f}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    for name in SIZES:
        with tempfile.TemporaryDirectory() as scratch:
            print(measure(parser.parse_args().text, name, Path(scratch)), flush=True)
