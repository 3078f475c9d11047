"""The flags of ERNIE's pretraining on Paddle Fleet."""

import argparse
from pathlib import Path
from typing import Any

from elocute.compat.flags import copy_flags, explain_flags, new_parser, want_summaries
from elocute.config.draft import Author, Draft
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log
from elocute.text.bert.config_files import PADDLE_EPSILON, shape_settings, training_settings
from elocute.text.data.sources import text_files

# Each flag's default, its config key if it is simply copied, and its meaning.
_FLAGS: dict[str, tuple[Any, str, str]] = {
    "debug": (False, "train.deterministic", "use repeatable algorithms only"),
    "ernie_config_file": ("./config/ernie_config.json", "", "the model's shape"),
    "vocab_file": ("./config/vocab.txt", "", "the vocabulary; if absent, Fleet's own beside it"),
    "init_checkpoint": ("", "", "go on from these Paddle variables, or from this run"),
    "init_checkpoint_step": (-1, "", "which step, of a folder that has one for each rank"),
    "max_seq_len": (512, "data.max_length", "the most tokens in a row"),
    "preln": (False, "model.bert.pre_norm", "normalise before each branch"),
    "data_dir": ("./data", "data.train", "the training files"),
    "output_dir": ("./output", "", "the run's folder"),
    "global_bsz": (256, "data.batch_size", "rows for each optimizer step, over all processes"),
    "micro_bsz": (16, "", "rows for each forward pass"),
    "do_eval": (True, "", "validate"),
    "eval_data_path": ("./data", "", "the validation files"),
    "eval_batch_size": (35, "data.valid_batch_size", "rows scored at a time"),
    "eval_steps": (-1, "", "steps between validations; none unless above 0"),
    "num_train_steps": (1_500_000, "train.max_steps", "the last step"),
    "warmup_steps": (10_000, "optim.warmup_steps", "steps of linear warm-up"),
    "global_steps": (0, "", "a new run counts on from this step"),
    "save_steps": (10_000, "", "steps between checkpoints, all of which are kept"),
    "log_steps": (1, "train.log_every", "steps between log lines"),
    "learning_rate": (1e-4, "optim.lr", "the peak rate"),
    "weight_decay": (0.01, "optim.weight_decay", "spares biases and norms"),
    "use_lamb": (False, "", "LAMB in place of AdamW"),
    "use_sop": (False, "", "add the 33-way sentence reordering"),
    "seed": (2021, "train.seed", "for everything that is random"),
    "use_sharding": (False, "", "allows num_sharding, num_mp and num_pp above 1"),
    "use_hybrid_dp": (True, "", "allows num_dp above 1 beside those"),
    "use_amp": (True, "", "fp16, with a scaled loss, on a GPU"),
    "use_recompute": (True, "train.activation_checkpointing", "activation checkpointing"),
    "use_offload": (False, "train.offload", "hold activations in the host's memory"),
    "use_quantize": (False, "", "no effect: quantise with `elocute export --quantize`"),
    "grad_merge": (0, "", "forward passes for each step; 0 derives it"),
    "num_mp": (1, "parallel.tp", "the tensor-parallel size"),
    "num_pp": (1, "parallel.pp", "the pipeline size"),
    "num_sharding": (1, "parallel.fsdp", "the FSDP size"),
    "num_dp": (1, "", "the data-parallel size"),
}
_DIFFERENCES = {
    "ernie_config_file": (
        "ERNIE 1.0's configs work too, with Paddle's epsilon of 1e-5. hidden_dropout_prob applies "
        "to each branch. The output matrix stays tied under every layout"
    ),
    "init_checkpoint": (
        "A missing encoder tensor is refused. Adam's moments and the step counter are read if "
        "they are there, by Paddle's usual names"
    ),
    "global_steps": "The original ignores it",
    "epoch": "The original ignores it",
    "max_seq_len": "Rows are not padded, and no text is dropped or cropped to fit",
    "data_dir": "Their number need not match the number of processes",
    "global_bsz": "It must be a multiple of micro_bsz x num_dp x num_sharding",
    "grad_merge": "Steps are always optimizer steps",
    "do_eval": "The original ignores it, and the other flags of validation",
    "weight_decay": "The original does not apply it",
    "use_sop": "Short rows are kept. Without it, ERNIE 1.0's data trains its next-sentence labels",
    "seed": "-1 draws one",
    "use_amp": "The loss scale starts at 65,536. Without a GPU, training is in fp32",
    "use_offload": "It needs a GPU",
    "num_mp": "The vocabulary is not split",
    "num_dp": (
        "Outside a launch, elocute starts the processes. Within one, the four sizes must multiply "
        "to its number of processes, or all be 1 for data parallelism"
    ),
}
_EXPORT_FLAGS = ("exported_feeded_var_names", "exported_fetch_var_names")
_KEYS = {name: key for name, (_, key, _) in _FLAGS.items() if key}
_FLEETS_VOCABULARY = Path("config/30k-clean.vocab.albert")
_EPSILON = "model.bert.epsilon"
_FIXED = {
    "task": "pretrain",
    "pretrain": {"masking": "span"},
    "optim": {"schedule": "bert", "betas": [0.9, 0.999], "clip_norm": 1},
    "checkpoint": {"keep_last": 0, "every_seconds": None},
}


def truth(text: str) -> bool:
    if text.lower() not in ("true", "t", "1", "false", "f", "0"):
        log.warning("%r counts as false; only true, t and 1 are true", text)
    return text.lower() in ("true", "t", "1")


def parser() -> argparse.ArgumentParser:
    flags = new_parser("ernie", "Pretrains ERNIE, with the flags of its Paddle Fleet program.")
    for name, (default, _, meaning) in _FLAGS.items():
        kind = truth if isinstance(default, bool) else type(default)
        flags.add_argument(f"--{name}", type=kind, default=default, help=meaning)
    flags.add_argument("--epoch", type=int, help="stop after this many passes, if that is sooner")
    for name in _EXPORT_FLAGS:
        flags.add_argument(f"--{name}", nargs="+", help="no effect: use `elocute export`")
    flags.add_argument("--random_seed", type=int, help="overrides --seed; -1 draws one")
    return explain_flags(flags, _KEYS, _DIFFERENCES)


def arguments_text(flags: argparse.Namespace) -> str:
    lines = (f"{name}: {value}" for name, value in sorted(vars(flags).items()))
    return "\n".join(["Arguments:", *lines, ""])


def _micro_batches(flags: argparse.Namespace, replicas: int) -> int:
    sizes = {name: getattr(flags, name) for name in ("num_mp", "num_pp", "num_sharding")}
    for name in (*sizes, "num_dp", "micro_bsz", "global_bsz"):
        if getattr(flags, name) < 1:
            raise ElocuteError(f"--{name} must be 1 or more")
    for name, size in sizes.items():
        if size == 1:
            continue
        if not flags.use_sharding:
            raise ElocuteError(f"--{name} above 1 needs --use_sharding true")
        if replicas > 1 and not flags.use_hybrid_dp:
            raise ElocuteError(f"--num_dp above 1 beside --{name} needs --use_hybrid_dp true")
    each_pass = flags.micro_bsz * replicas * flags.num_sharding
    if flags.global_bsz % each_pass:
        raise ElocuteError(
            f"--global_bsz ({flags.global_bsz}) must be a multiple of micro_bsz x num_dp x "
            f"num_sharding ({each_pass})"
        )
    passes = flags.global_bsz // each_pass
    if flags.grad_merge not in (0, passes):
        raise ElocuteError(
            f"--grad_merge is {flags.grad_merge}, but global_bsz / (micro_bsz x num_dp x "
            f"num_sharding) is {passes}; make them agree, or give 0"
        )
    return passes


def _vocabulary(flags: argparse.Namespace) -> str:
    is_absent = flags.vocab_file == _FLAGS["vocab_file"][0] and not Path(flags.vocab_file).exists()
    if is_absent and _FLEETS_VOCABULARY.exists():
        return str(_FLEETS_VOCABULARY)
    return flags.vocab_file


def _checkpoint(flags: argparse.Namespace) -> str | None:
    step = flags.init_checkpoint_step
    if not flags.init_checkpoint or step <= 0:
        return flags.init_checkpoint or None
    names = (f"rank_0/step_{step}", f"rank_0/final_step_{step}", f"checkpoints/step-{step:08d}")
    for folder in (Path(flags.init_checkpoint) / name for name in names):
        if folder.is_dir():
            return str(folder)
    raise ElocuteError(f"{flags.init_checkpoint} has no {names[0]}; correct --init_checkpoint_step")


def _sentence_task(flags: argparse.Namespace) -> str:
    if flags.use_sop:
        return "reorder"
    data = Path(flags.data_dir)
    has_labels = data.exists() and any(file.format == "ernie" for file in text_files([data]))
    return "next_sentence" if has_labels else "none"


def _name_idle_flags(flags: argparse.Namespace) -> None:
    if flags.use_quantize:
        log.warning(
            "--use_quantize has no effect: train in float, then `elocute export --quantize`"
        )
    for name in _EXPORT_FLAGS:
        if getattr(flags, name):
            log.warning("--%s has no effect: `elocute export` writes the model for inference", name)


def translate(flags: argparse.Namespace, draft: Draft, processes: int) -> None:
    """`processes` were launched; with no size given, they are all data-parallel."""
    alone = flags.num_dp * flags.num_mp * flags.num_pp * flags.num_sharding == 1
    replicas = processes if alone else flags.num_dp
    file = Path(flags.ernie_config_file)
    passes = _micro_batches(flags, replicas)
    draft.update(_FIXED, "ernie")
    for key, value in (shape_settings(file) | training_settings(file)).items():
        draft.set(key, value, str(file))
    draft.files.append(str(file.resolve()))
    copy_flags(draft, flags, _KEYS)
    validates = flags.do_eval and flags.eval_steps > 0
    checkpoint_step = max(flags.init_checkpoint_step, 0) if flags.init_checkpoint else 0
    first_step = flags.global_steps or checkpoint_step
    for flag, key, value in (
        ("--vocab_file", "tokenizer.path", _vocabulary(flags)),
        ("--init_checkpoint", "model.init", _checkpoint(flags)),
        ("--init_checkpoint", "train.continue_init", bool(flags.init_checkpoint)),
        ("--epoch", "train.max_epochs", flags.epoch),
        ("--micro_bsz", "train.gradient_accumulation_steps", passes),
        ("--global_bsz", "data.chunk_size", flags.global_bsz),
        ("--do_eval", "data.valid_fraction", 0.05 if validates else 0),
        ("--eval_data_path", "data.valid", flags.eval_data_path if validates else None),
        ("--eval_steps", "train.eval_every", max(flags.eval_steps, 0)),
        ("--global_steps", "train.first_step", first_step or None),
        ("--save_steps", "checkpoint.every_steps", max(flags.save_steps, 0) or None),
        ("--use_lamb", "optim.name", "lamb" if flags.use_lamb else "adamw"),
        ("--use_sop", "pretrain.sentence_task", _sentence_task(flags)),
        ("--use_amp", "train.precision", "amp" if flags.use_amp else "fp32"),
        ("--num_dp", "parallel.dp", replicas),
    ):
        draft.set(key, value, flag)
    # Paddle's is only a default, so that of a model.init overrules it.
    epsilon = shape_settings(file, epsilon=PADDLE_EPSILON)[_EPSILON]
    draft.set(_EPSILON, epsilon, str(file), author=Author.RECIPE)
    _name_idle_flags(flags)
    if flags.random_seed is not None:
        draft.set("train.seed", flags.random_seed, "--random_seed")
    want_summaries(draft, flags.log_steps, "--log_steps")
