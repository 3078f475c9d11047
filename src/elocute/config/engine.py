"""The sections that say how a run proceeds, whatever its task."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, model_validator

from elocute.config.section import (
    Amount,
    Count,
    Location,
    OneOrMore,
    Positive,
    Section,
    Share,
    Size,
)

TRAINER_JOB = "trainer"
NAME_PATTERN = r"^[A-Za-z][A-Za-z0-9_-]*$"


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None
    return pattern


Regex = Annotated[str, AfterValidator(_compiles)]
Name = Annotated[str, Field(pattern=NAME_PATTERN)]
Decay = Annotated[float, Field(lt=1)]


class OptimConfig(Section):
    name: Literal["adamw", "lamb", "rmsprop"] = "adamw"
    """The optimizer."""
    lr: Amount = 1e-3
    """The peak learning rate. 0 lets a classifier choose one that suits its model."""
    betas: tuple[Share, Share] = (0.9, 0.98)
    """Decay rates of the two moments. RMSprop keeps only the second."""
    eps: Positive = 1e-8
    """Added to the root of the second moment."""
    weight_decay: Amount = 0.01
    """Decoupled from the gradient, except in RMSprop."""
    decay_vectors: bool = False
    """Decay biases and norms too, and not only matrices and kernels."""
    lr_factors: list[tuple[Regex, Amount]] = []
    """Pairs of a pattern of parameters and a factor on their rate. The first match counts."""
    clip_norm: Positive | None = 5.0
    """Limit on the norm of the whole gradient."""
    schedule: Literal[
        "cosine", "linear", "inverse_sqrt", "constant", "exponential", "transformer", "bert"
    ] = "cosine"
    """What the rate does after the warm-up; the formulas are in [Runs](runs.md#optimizers)."""
    warmup_steps: Count | None = None
    """Steps of linear warm-up. If null, `warmup_epochs` or else `warmup_share` decides."""
    warmup_epochs: Count | None = None
    """The warm-up in epochs."""
    warmup_share: Share = 0.1
    """The warm-up as a share of the run."""
    min_lr: Amount = 0.0
    """Where the decay ends."""
    max_lr: Positive | None = None
    """A ceiling on the rate."""
    hold_epochs: Count = 0
    """`exponential`: epochs at the peak."""
    epoch_decay: Annotated[float, Field(gt=0, le=1)] = 0.935
    """`exponential`: the factor for each epoch after those."""


class EarlyStopConfig(Section):
    window: Count = 0
    """Stop when the best score is more than this many steps behind the newest. 0 is off."""
    tolerance: Amount = 0.0
    """A score must beat the best by more than this to count."""
    min_steps: Count = 0
    """Never stop before this step."""
    metric: str | None = None
    """What is watched. If null, `train.metric`."""
    job: Name = TRAINER_JOB
    """Whose scores are watched: the trainer's own validation, or an evaluator's (`eval --job`)."""


class InitRules(Section):
    rules: list[tuple[Regex, str]] = [("(.*)", "%s")]
    """Pairs of a pattern for the model's names and a `%s` format for the checkpoint's."""
    ignore: Annotated[list[Regex], OneOrMore] = []
    """Patterns of the model's names to leave alone."""

    @model_validator(mode="before")
    @classmethod
    def _from_lingvo_pair(cls, value: Any) -> Any:
        if isinstance(value, list | tuple) and len(value) == 2:
            return {"rules": value[0], "ignore": value[1]}
        return value or {}


class TrainConfig(Section):
    epochs: Size | Literal["auto"] = 30
    """Passes over the training data. `auto` is 5, or as many as it takes to make 1,000 steps."""
    max_steps: Size | None = None
    """When given, the run is this long, whatever `epochs` says."""
    max_epochs: Size | None = None
    """End the run after this many epochs, even if the schedule has not ended."""
    seed: Annotated[int, Field(ge=-1, lt=2**63)] = 0
    """Decides the initial weights, the order of the data, augmentation and dropout. -1 draws
    one, which the run keeps."""
    device: str = "auto"
    """`cpu`, `cuda`, `cuda:1`, ...; `auto` is CUDA if there is any, and otherwise the CPU."""
    precision: Literal["auto", "fp32", "bf16", "fp16", "amp"] = "auto"
    """`auto` is bf16 on a GPU that has it, fp16 on another CUDA GPU, and fp32 elsewhere. `amp` is
    fp16 on any CUDA GPU."""
    deterministic: bool = False
    """Use repeatable GPU algorithms only, so that resuming is bit-exact there too."""
    micro_batches: Size | Literal["auto"] = 1
    """Pieces per global batch. `auto` picks the fewest with which the largest batches fit."""
    log_every: Size = 50
    """Steps between training lines in `metrics.jsonl`."""
    eval_every: Count | None = None
    """Steps between validations. If null, `eval_epochs` decides; 0 validates at the end only."""
    eval_epochs: Size = 1
    """Epochs between validations."""
    summary_interval_steps: Count = 0
    """Steps between TensorBoard summaries. 0 writes none."""
    ema_decay: Decay = 0.0
    """Keeps a moving average of the weights, for evaluation and inference. Off at 0 or below."""
    ema_decay_moving_vars: bool = False
    """Average floating-point buffers too."""
    ema_ramp: bool = True
    """Start with a low decay, so that the first weights are soon forgotten."""
    first_step: Count | None = None
    """A new run counts on from this step."""
    class_weights: dict[str, Amount] | Literal["balanced"] | None = None
    """Classifiers: each class's weight in the loss, by name. Others have 1."""
    recompute: bool = False
    """Keep only each block's input, and compute the rest again in the backward pass."""
    offload: bool = False
    """Hold what is kept for the backward pass in the host's memory."""
    continue_init: bool = False
    """Take the optimizer's state, the moving average and the step from `model.init` too."""
    init_from_checkpoint_rules: dict[Location, InitRules] = {}
    """Which weights a new run takes from which runs, checkpoints or safetensors files."""
    freeze: Annotated[list[Regex], OneOrMore] = []
    """Patterns of the parameters that are not trained."""
    metric: str | None = None
    """The score that `best`, `target` and tuning go by. If null, the task's own: `wer`."""
    target: float | None = None
    """Stop once `metric` is this good."""
    early_stop: EarlyStopConfig = EarlyStopConfig()
    job_steps: Size | None = None
    """Save and leave after this many steps of this job. The same command continues."""
    job_epochs: Size | None = None
    """Likewise, at the end of this many epochs."""
    job_seconds: Positive | None = None
    """Likewise, after this much time."""
    max_skipped_steps: Size = 20
    """Fail after this many steps in a row with a non-finite loss or gradient."""

    def total_steps(self, steps_per_epoch: int) -> int:
        epochs = max(5, -(-1000 // steps_per_epoch)) if self.epochs == "auto" else self.epochs
        return self.max_steps or epochs * steps_per_epoch


class CheckpointConfig(Section):
    every_steps: Size | None = None
    """Save at multiples of this step."""
    every_epochs: Size | None = None
    """Save at the end of every so many epochs."""
    every_seconds: Positive | None = 600
    """Save when the last save is this old."""
    keep_last: Count = 3
    """How many of the newest are kept. 0 keeps all."""
    keep_every_hours: Positive | None = None
    """Also keep one for each such span of training time."""
    milestones: Annotated[list[Size], OneOrMore] = []
    """Epochs whose ends are saved and kept."""
    keep_best: Count = 1
    """Also save and keep this many of the best by `train.metric`."""
    best_from_epoch: Size = 1
    """The first epoch that can count as the best."""
