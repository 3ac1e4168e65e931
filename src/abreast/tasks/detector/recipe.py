"""The options of detection. What the user leaves out comes from `defaults`, by the cfg."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, Self

from abreast.data.reading import Reading, Skipping
from abreast.engine.recipe import Recipe
from abreast.errors import InputError
from abreast.options import FilePath, internal, option, redefault
from abreast.tasks.detector.darknet.cfg import Cfg

CHOSEN = "the cfg's, or the fine-tuning recipe's"
POLICIES = ("constant", "steps", "step", "poly", "exp", "sigmoid")


@dataclass(frozen=True)
class DetectorReading(Reading):
    images: FilePath | None = option(None, "The folder of images.", shown="found in DATA")
    annotations: FilePath | None = option(None, "The folder of XML or txt files.", shown="likewise")
    names: FilePath | None = option(None, "Class names, one a line.", shown="those annotated")
    classes: tuple[str, ...] | None = internal(None)  # a trained model's, in place of the data's


@dataclass(frozen=True)
class Detecting(Skipping):
    """The options of `predict`."""

    threshold: float = option(0.25, "The lowest confidence to report.", above=0, below=1)
    draw: FilePath | None = option(None, "A new folder, image, .mp4 or .avi to draw boxes in.")


@dataclass(frozen=True)
class DetectorRecipe(Recipe):
    decays_vectors: ClassVar[bool] = False

    epochs: int | None = redefault(Recipe, "epochs", None, CHOSEN)
    batch_size: int = redefault(Recipe, "batch_size", 8, CHOSEN)
    micro_batches: int = redefault(Recipe, "micro_batches", 1, "the cfg's subdivisions, or 1")
    optimizer: Literal["adam", "adamw", "sgd", "rmsprop"] = redefault(
        Recipe, "optimizer", "adamw", CHOSEN
    )
    lr: float = redefault(Recipe, "lr", 0.003, CHOSEN)
    weight_decay: float = redefault(Recipe, "weight_decay", 0.01, CHOSEN)
    momentum: float = redefault(Recipe, "momentum", 0.0, CHOSEN)
    warmup_steps: int = redefault(Recipe, "warmup_steps", 0, CHOSEN)
    schedule: Literal["constant", "cosine", "step", "cfg"] = option(  # type: ignore[assignment]
        "cosine", "How the rate changes; cfg is its policy.", shown=CHOSEN
    )
    cfg: FilePath | None = option(None, "A Darknet .cfg file.", shown="a small network of our own")
    weights: FilePath | None = option(None, "A Darknet .weights file, whole or partial.")
    image_size: tuple[int, ...] | None = option(
        None, "The input's side, or WIDTH,HEIGHT.", shown="the cfg's"
    )
    recipe: Literal["auto", "cfg", "fine-tune"] = option("auto", "Where the defaults come from.")
    multi_scale: bool = option(False, "Vary the image size, as random=1 does in a cfg's recipe.")
    no_augment: bool = option(False, "Train on the images as they are.")
    metric: Literal["map", "map11"] = option("map", "VOC mAP at IoU 0.5: all-point, or 11-point.")
    seen: int = internal(0)  # images that the first weights were trained on
    network: str = internal("")  # the cfg's text, so that a run doesn't need the file

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.image_size and len(self.image_size) == 1:
            self._set("image_size", self.image_size * 2)
        if self.image_size and (len(self.image_size) != 2 or min(self.image_size) < 1):
            raise InputError("--image-size must be one side in pixels, or WIDTH,HEIGHT.")

    def parsed_cfg(self) -> Cfg:
        """The network at this recipe's size, with the cfg's own classes."""
        cfg = Cfg.parse(self.network, self.cfg or "the default network")
        return cfg.with_size(*self.image_size) if self.image_size else cfg

    def for_trained_model(self) -> Self:
        return replace(self, weights=None)

    def own_schedule(self) -> Callable[[int], float] | None:
        """Darknet's rate, from this recipe's `lr` and `warmup_steps` and the cfg's policy."""
        if self.schedule != "cfg":
            return None
        net = self.parsed_cfg().net
        policy, power = net.word("policy", "constant", POLICIES), net.number("power", 4)
        steps, scales = (
            (net.wholes("steps"), net.numbers("scales")) if policy == "steps" else ([], [])
        )
        if len(steps) != len(scales):
            raise net.error("steps and scales differ in length", "Give a scale for each", "scales")
        period, scale, gamma = net.whole("step", 1), net.number("scale", 1), net.number("gamma", 1)
        last = net.whole("max_batches", 0, at_least=int(policy == "poly"))
        factors: dict[str, Callable[[int], float]] = {
            "constant": lambda t: 1.0,
            "steps": lambda t: math.prod(s for at, s in zip(steps, scales, strict=True) if at <= t),
            "step": lambda t: scale ** (t // period),
            "poly": lambda t: max(0.0, 1 - t / last) ** power,
            "exp": lambda t: gamma**t,
            "sigmoid": lambda t: (1 - math.tanh(gamma * (t - period) / 2)) / 2,
        }
        burn_in = self.warmup_steps
        return lambda t: self.lr * ((t / burn_in) ** power if t < burn_in else factors[policy](t))
