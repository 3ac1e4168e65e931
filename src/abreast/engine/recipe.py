"""The options of every task: the recipe decides the result, the runtime only the speed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Literal, Self

from abreast.errors import InputError
from abreast.options import Options, option


@dataclass(frozen=True)
class Recipe(Options):
    """A task's recipe extends this one, and may change its defaults."""

    # Whether weight decay reaches biases and norms too.
    decays_vectors: ClassVar[bool] = True

    epochs: int | None = option(
        None, "Passes over the training set.", at_least=1, shown="10, or enough for 300 steps"
    )
    batch_size: int = option(1024, "Examples a step, for all devices together.", at_least=1)
    micro_batches: int = option(
        1, "Parts that a batch is cut into. Batch norm sees one at a time.", at_least=1
    )
    optimizer: Literal["adam", "adamw", "sgd", "rmsprop"] = option("adam", "The optimiser.")
    lr: float = option(0.001, "The learning rate.", above=0)
    weight_decay: float = option(0.0, "L2 penalty; decoupled decay for adamw.", at_least=0)
    momentum: float = option(0.0, "Momentum of sgd and rmsprop.", at_least=0, below=1)
    schedule: Literal["constant", "cosine", "step"] = option("constant", "How the rate changes.")
    warmup_steps: int = option(0, "Steps over which the rate rises to --lr.", at_least=0)
    lr_step_epochs: int | None = option(
        None, "Epochs between cuts of the step schedule.", at_least=1, shown="a third of the run"
    )
    lr_step_factor: float = option(0.1, "What each cut multiplies the rate by.", above=0)
    clip_norm: float | None = option(None, "Clip the gradient to this norm.", above=0)
    patience: int | None = option(
        None, "Stop after this many epochs without a better validation score.", at_least=1
    )
    seed: int = option(0, "Decides every random choice.", at_least=0, below=2**63)
    precision: Literal["fp32", "bf16", "fp16", "fp64"] = option(
        "fp32", "With bf16 and fp16, weights and evaluation stay in float32."
    )
    eval: Literal["exact", "none"] = option("exact", "Whether to validate and test.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.momentum and self.optimizer not in ("sgd", "rmsprop"):
            raise InputError(
                f"--momentum has no effect on {self.optimizer}.\n"
                "Leave it out, or pass --optimizer sgd or rmsprop."
            )
        sets_steps = self.lr_step_epochs or self.lr_step_factor != Recipe.lr_step_factor
        if sets_steps and self.schedule != "step":
            raise InputError(
                f"--lr-step-epochs and --lr-step-factor have no effect on the {self.schedule} "
                "schedule.\nLeave them out, or pass --schedule step."
            )
        if self.patience and self.eval == "none":
            raise InputError(
                "--patience needs validation scores.\nRemove either it or --eval none."
            )

    def own_schedule(self) -> Callable[[int], float] | None:
        """The rate at each step, where a task has a schedule that the engine doesn't."""
        return None

    def for_trained_model(self) -> Self:
        """The recipe without the files that only the start of training needs."""
        return self


@dataclass(frozen=True)
class Runtime(Options):
    devices: str = option("auto", "auto, a count, cpu:COUNT, or cards such as cuda:0,2.")
    threads: int | None = option(
        None, "Threads of each process.", at_least=1, shown="an equal share of the cores"
    )
    memory_fraction: float | None = option(
        None, "The share of each GPU's memory to use at most.", above=0, at_most=1
    )
    data_on: Literal["auto", "gpu", "pinned", "host"] = option(
        "auto", "For nodes on a GPU: where the graph and its features sit."
    )
    stall_timeout: float = option(
        600.0, "Seconds after which a step or a silent process counts as stuck.", at_least=1
    )


@dataclass(frozen=True)
class TrainingRuntime(Runtime):
    max_steps: int | None = option(
        None, "Stop after this step. The schedule still follows --epochs.", at_least=1
    )
    checkpoint_every: int | None = option(
        None, "Also checkpoint after every so many steps.", at_least=1
    )
    checkpoint_minutes: float = option(5.0, "Time between checkpoints.", above=0)
    keep_checkpoints: int = option(3, "How many of the last checkpoints to keep.", at_least=1)
    tensorboard: bool = option(False, "Also log to tensorboard/ in the run.")
    profile: bool = option(False, "Write a PyTorch trace of five steps to trace.json in the run.")
    max_restarts: int = option(3, "How often to start again after a worker dies.", at_least=0)
