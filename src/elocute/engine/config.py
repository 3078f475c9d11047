"""The sections that say how a run proceeds, whatever its task."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from elocute.config.marks import (
    COMMON,
    CONSENT,
    FIXED,
    OPTIMIZER_STATE,
    ORDER,
    START,
    Needs,
    among,
    unset,
)
from elocute.config.section import (
    LARGEST,
    Amount,
    Checked,
    Count,
    Location,
    Name,
    OneOrMore,
    Positive,
    Regex,
    Section,
    Size,
    nested,
)
from elocute.engine.loggers.base import LoggerConfig
from elocute.engine.optimizers.base import OptimizerConfig
from elocute.engine.parallel.config import ParallelConfig
from elocute.nn.lora import LoraConfig
from elocute.store.folder import TRAINER_JOB

Decay = Annotated[float, Field(lt=1)]
_KEEPS_AVERAGE = Needs("ema_decay", lambda decay: decay > 0)
_WEIGHTS_MOVE = among("multitask.schedule", "exponential", "sigmoid")
ADAPTIVE_SCHEDULES = ("adaptive", "inverse_ratio")
_ADAPTS = among("multitask.schedule", *ADAPTIVE_SCHEDULES)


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


Share = Annotated[float, Field(gt=0, le=1)]


class InitRules(Checked):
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
    epochs: Annotated[Size | Literal["auto"], unset("max_steps"), unset("minutes"), COMMON] = 30
    """Passes over the training data. `auto` is 5, or as many as it takes to make 1,000 steps."""
    max_steps: Annotated[Size | None, COMMON] = None
    """When given, the run is this long, whatever `epochs` says."""
    minutes: Annotated[Positive | None, START, unset("max_steps"), COMMON] = None
    """The whole command's wall time. The run times itself, and takes as many steps as fit."""
    max_epochs: Size | None = None
    """End the run after this many epochs, even if the schedule has not ended."""
    seed: Annotated[int, Field(ge=-1, lt=2**63), ORDER] = 0
    """Decides the initial weights, the order of the data, augmentation and dropout. -1 draws
    one, which the run keeps."""
    device: str = "auto"
    """`cpu`, `cuda`, `cuda:1`, `mps`, ...; `auto` is a GPU if there is one, or else the CPU."""
    precision: Literal["auto", "fp32", "tf32", "bf16", "fp16", "amp"] = "auto"
    """`auto` is bf16 on a GPU that has it, fp16 on another CUDA GPU, and fp32 elsewhere. `amp` is
    fp16 on any CUDA GPU. `tf32` is fp32 with a GPU's quicker, coarser matrix products."""
    compile: bool = False
    """Run the repeated blocks through `torch.compile`, which needs a C++ compiler."""
    deterministic: bool = False
    """Use repeatable GPU algorithms only, so that resuming is bit-exact there too."""
    gradient_accumulation_steps: Size | Literal["auto"] = "auto"
    """Micro-batches that each process cuts its part of a batch into. The global batch stays as it
    is. `auto` picks the fewest with which the largest batches fit, and doubles them if memory
    runs out later."""
    log_every: Size = 50
    """Steps between training lines in `metrics.jsonl`."""
    eval_every: Count | None = None
    """Steps between validations. If null, `eval_epochs` decides; 0 validates at the end only."""
    eval_epochs: Annotated[Size, unset("eval_every")] = 1
    """Epochs between validations."""
    summary_interval_steps: Count = 0
    """Steps between TensorBoard summaries. 0 writes none."""
    ema_decay: Decay = 0.0
    """Keeps a moving average of the weights, for evaluation and inference. Off at 0 or below."""
    ema_decay_moving_vars: Annotated[bool, _KEEPS_AVERAGE] = False
    """Average floating-point buffers too."""
    ema_ramp: Annotated[bool, _KEEPS_AVERAGE] = True
    """Start with a low decay, so that the first weights are soon forgotten.

    Its decay at update t is then `min(ema_decay, (1 + t) / (10 + t))`.
    """
    blend: Annotated[list[Share], Field(min_length=1), OneOrMore, FIXED] = [1.0]
    """Evaluation and inference use the weights this far from the first ones to the trained ones.
    Of several values, the first serves until the run ends, and then the best on validation."""
    first_step: Count | None = None
    """A new run counts on from this step."""
    activation_checkpointing: bool = False
    """Keep only each block's input, and compute the rest again in the backward pass."""
    offload: bool = False
    """Hold what is kept for the backward pass in the host's memory."""
    continue_init: Annotated[bool, START, Needs("model.init")] = False
    """Take the optimizer's state, the moving average and the step from `model.init` too."""
    init_from_checkpoint_rules: Annotated[dict[Location, InitRules], START] = {}
    """Which weights a new run takes from which runs, checkpoints or safetensors files.

    Each source may have `ignore`, a list of patterns, and `rules`, such as `[['predictor.(.*)',
    'lm.%s']]`. Patterns are matched at the start of the model's names. The first rule that matches
    gives the name in the source, with a `%s` for each group. A missing or misshapen tensor is an
    error, and so are two sources for one. Weights that are indexed by token need their run's
    tokenizer, as `tokenizer.path`.
    """
    freeze: Annotated[list[Regex], OneOrMore, OPTIMIZER_STATE] = []
    """Patterns of the parameters that are not trained."""
    lora: LoraConfig = nested()
    metric: str | None = None
    """The score that `best`, `target` and tuning go by. If null, the task's main one, such as
    `wer`."""
    target: float | None = None
    """Stop once `metric` is this good."""
    early_stop: Annotated[EarlyStopConfig, Needs("train.early_stop.window")] = nested()
    job_steps: Size | None = None
    """Save and leave after this many steps of this job. The same command continues."""
    job_epochs: Size | None = None
    """Likewise, at the end of this many epochs."""
    job_seconds: Positive | None = None
    """Likewise, after this much time."""
    max_skipped_steps: Size = 20
    """Fail after this many steps in a row with a non-finite loss or gradient."""
    data_wait_seconds: Amount = 120
    """If data goes away during the run, wait this long for it. Then save, and fail."""

    def total_steps(self, steps_per_epoch: int) -> int:
        epochs = max(5, -(-1000 // steps_per_epoch)) if self.epochs == "auto" else self.epochs
        if self.minutes and not self.max_steps:
            return LARGEST  # until the run has timed itself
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
    best_from_epoch: Annotated[Size, Needs("keep_best")] = 1
    """The first epoch that can count as the best."""


class TaskSchedule(Section):
    """The keys under `tasks.NAME` that say when that task is trained."""

    weight: Annotated[
        Amount, ORDER, among("multitask.schedule", "constant", "exponential", "sigmoid")
    ] = 1.0
    """How often the task is drawn, relative to the others."""
    final_weight: Annotated[Amount | None, ORDER, _WEIGHTS_MOVE] = None
    """The weight that an exponential or sigmoid schedule tends to. If null, `weight`."""
    steps: Annotated[Size | None, ORDER, among("multitask.schedule", "sequential")] = None
    """The length of the task's turn in a sequential schedule."""
    expected: Annotated[Positive | None, ORDER, _ADAPTS] = None
    """In an adaptive schedule, the value of its main score at which the task is done."""
    ema_decay: Decay | None = None
    """If given, it must agree with `train.ema_decay`: the run has one average."""
    ema_decay_moving_vars: bool | None = None
    """If given, it must agree with `train.ema_decay_moving_vars`."""


class Stage(Checked):
    steps: Size
    weights: dict[Name, Amount]


class MultitaskConfig(Section):
    default_effect = ORDER

    share: Annotated[list[Annotated[str, Field(min_length=1)]], OneOrMore, FIXED] = []
    """Modules that all tasks have in common, such as `encoder`."""
    schedule: Literal[
        "constant",
        "exponential",
        "sigmoid",
        "round_robin",
        "sequential",
        "piecewise",
        "adaptive",
        "inverse_ratio",
    ] = "constant"
    """How each step's task is chosen.

    At step t, with d = exp(-alpha * t), a task's weight under `exponential` is
    `final_weight + (weight - final_weight) * d`, and under `sigmoid` it is
    `final_weight + (2 * weight - final_weight) * d`. Under `adaptive` it is
    `1 + epsilon - r ** power`, and under `inverse_ratio` `1 / (r ** power + epsilon)`. There r is
    the share of its `expected` score that the task had at the last validation, up to 1; for an
    error rate, `expected` over that rate. Under `sequential`, the last task goes on to the end.
    """
    alpha: Annotated[Amount, _WEIGHTS_MOVE] = 0.0
    """Rate per step at which an exponential or sigmoid schedule moves."""
    stages: Annotated[list[Stage], among("schedule", "piecewise")] = []
    """Each has its `steps`, and `weights` by task. The last goes on to the end."""
    epsilon: Annotated[Positive, _ADAPTS] = 0.05
    """The larger, the more evenly an adaptive schedule draws."""
    power: Annotated[Positive, _ADAPTS] = 1.0
    """The share of its `expected` score that a task has reached is raised to this."""


class EngineConfig(Section):
    optim: OptimizerConfig = nested()
    train: TrainConfig = nested()
    checkpoint: CheckpointConfig = nested()
    parallel: ParallelConfig = nested()
    loggers: Annotated[dict[Name, LoggerConfig], CONSENT] = {}
    """Where figures are sent, beside `metrics.jsonl`: `loggers=wandb`, `loggers=[wandb,mlflow]`."""
    reporting_job: Name = TRAINER_JOB
    """Whose scores are a tuning trial's result: the jobs whose names start with this."""
    tasks: dict[Name, TaskSchedule] = {}
    """Several tasks by name, each given as its differences from the task at the top level."""
    multitask: MultitaskConfig = nested()

    @model_validator(mode="after")
    def _check_parallelism(self) -> Self:
        if self.train.minutes and self.parallel.strategy == "parameter_server":
            raise ValueError("train.minutes cannot time a parameter server; set train.max_steps")
        is_cut = self.parallel.tp > 1 or self.parallel.pp > 1
        if self.train.lora.rank and (is_cut or self.parallel.strategy == "parameter_server"):
            raise ValueError("train.lora works with parallel.dp and parallel.fsdp only")
        return self

    @model_validator(mode="after")
    def _check_tasks(self) -> Self:
        if len(self.tasks) == 1 or (not self.tasks and self.multitask != MultitaskConfig()):
            raise ValueError("a run with `tasks` or `multitask` needs at least two `tasks`")
        for name, task in self.tasks.items():
            for key in ("ema_decay", "ema_decay_moving_vars"):
                stated = getattr(task, key)
                common = getattr(self.train, key)
                if stated is not None and max(stated, 0) != max(common, 0):
                    raise ValueError(
                        f"tasks.{name}.{key} is {stated} but train.{key} is {common}; the run "
                        "keeps one average, so make them equal"
                    )
            if self.multitask.schedule == "sequential" and task.steps is None:
                raise ValueError(f"a sequential schedule needs tasks.{name}.steps")
            if self.multitask.schedule in ADAPTIVE_SCHEDULES and task.expected is None:
                raise ValueError(f"an adaptive schedule needs tasks.{name}.expected")
            if self.multitask.schedule == "sigmoid" and 2 * task.weight < (task.final_weight or 0):
                raise ValueError(f"tasks.{name}.final_weight may be at most twice its weight")
        if self.multitask.schedule == "piecewise" and not self.multitask.stages:
            raise ValueError("a piecewise schedule needs multitask.stages")
        for stage in self.multitask.stages:
            if stage.weights.keys() - self.tasks or not any(stage.weights.values()):
                raise ValueError(f"a stage needs weights above 0, of {', '.join(self.tasks)}")
        if self.tasks and not any(task.weight for task in self.tasks.values()):
            raise ValueError("at least one of the tasks needs a weight above 0")
        return self
