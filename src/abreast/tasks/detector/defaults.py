"""The recipe that a user gets without asking: the cfg's if it suits the run, else our own."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from abreast.data.store import Facts
from abreast.errors import InputError
from abreast.progress import Progress
from abreast.tasks.detector.darknet.cfg import Cfg
from abreast.tasks.detector.darknet.network import outline, unused_keys
from abreast.tasks.detector.darknet.weights import WeightsFile
from abreast.tasks.detector.recipe import DetectorRecipe
from abreast.tasks.detector.small_network import DEFAULT_SIZE, small_network

# A cfg's schedule suits a run that is at least a quarter as long, or that the user didn't limit
# and that passes over the data at most this often.
LONGEST_SCHEDULE, MOST_CFG_EPOCHS = 4, 1000
FINE_TUNING = {"optimizer": "adamw", "weight_decay": 0.01, "schedule": "cosine", "clip_norm": 10.0}
MOST_PARAMETERS_OF_A_SMALL_NETWORK = 5_000_000
CFG_KEYS_NOT_APPLIED = ("mosaic", "mixup", "cutmix", "blur", "angle", "letter_box", "adam")


def check_options(given: Mapping[str, Any]) -> None:
    """Refuse a bad cfg or weights file before the images are read."""
    if "weights" in given and "cfg" not in given:
        raise InputError("--weights needs the network that they belong to.\nPass its --cfg too.")
    if "cfg" in given:
        cfg = Cfg.read(Path(given["cfg"]))
        outline(cfg)
        if "weights" in given:
            WeightsFile.open(Path(given["weights"]), cfg)


def defaults(given: Mapping[str, Any], facts: Facts, progress: Progress) -> dict[str, Any]:
    images, size = (
        facts["splits"]["train"]["size"],
        DetectorRecipe(image_size=given.get("image_size")).image_size,
    )
    if "cfg" in given:
        cfg = Cfg.read(Path(given["cfg"]))
    else:
        text = small_network(len(facts["classes"]), facts["anchors"], size or DEFAULT_SIZE)
        cfg = Cfg.parse(text, "the default network")
        progress.note("Network: Abreast's small one, with anchors fitted to the data")
    wanted = given.get("recipe", "auto")
    objection = _objection(cfg, given, images)
    if wanted == "cfg" or (wanted == "auto" and not objection):
        chosen, reason = _from_cfg(cfg, given, images), "the cfg's"
    else:
        chosen = _fine_tuning(cfg, given, images)
        reason = "fine-tuning" + (
            f", because {objection}" if wanted == "auto" and "cfg" in given else ""
        )
    if given.get("optimizer", chosen["optimizer"]) not in ("sgd", "rmsprop"):
        chosen.pop("momentum", None)
    recipe = DetectorRecipe.take_from(chosen | dict(given) | {"network": cfg.text})
    progress.note(f"Recipe: {reason}")
    width, height = recipe.parsed_cfg().size
    progress.note(
        f"  {recipe.optimizer} at {recipe.lr:g}, {recipe.schedule} schedule, batches of "
        f"{recipe.batch_size}, images of {width}x{height}"
    )
    if chosen["recipe"] == "cfg" and recipe.warmup_steps and "warmup_steps" not in given:
        progress.note(
            f"  warming up for the cfg's burn_in={recipe.warmup_steps}; --warmup-steps overrides it"
        )
    return chosen | {"network": cfg.text}


def _steps_per_epoch(images: int, given: Mapping[str, Any], batch: int) -> int:
    return math.ceil(images / given.get("batch_size", batch))


def _objection(cfg: Cfg, given: Mapping[str, Any], images: int) -> str:
    batch, steps = cfg.net.whole("batch", 1), cfg.net.whole("max_batches", 0, at_least=0)
    if batch == 1 or steps == 0:
        return f"the cfg is set up for inference ({'batch=1' if batch == 1 else 'no max_batches'})"
    epochs = math.ceil(steps / _steps_per_epoch(images, given, batch))
    if epochs > (LONGEST_SCHEDULE * given["epochs"] if "epochs" in given else MOST_CFG_EPOCHS):
        return f"the cfg's {steps:,} steps would be {epochs:,} epochs (--recipe cfg insists)"
    return ""


def _from_cfg(cfg: Cfg, given: Mapping[str, Any], images: int) -> dict[str, Any]:
    net = cfg.net
    batch = net.whole("batch", 1)
    steps = net.whole("max_batches", 0, at_least=0 if "epochs" in given else 1)
    network = outline(cfg)
    return {
        "recipe": "cfg",
        "epochs": math.ceil(steps / _steps_per_epoch(images, given, batch)),
        "batch_size": batch,
        "micro_batches": min(net.whole("subdivisions", 1), given.get("batch_size", batch)),
        "optimizer": "sgd",
        "lr": net.number("learning_rate", 0.001),
        "momentum": net.number("momentum", 0.9),
        "weight_decay": net.number("decay", 0.0001),
        "warmup_steps": net.whole("burn_in", 0, at_least=0),
        "schedule": "cfg",
        "multi_scale": network.takes_any_size
        and network.heads[-1].varies_size
        and "no_augment" not in given,
    }


def _fine_tuning(cfg: Cfg, given: Mapping[str, Any], images: int) -> dict[str, Any]:
    is_small = (
        sum(p.numel() for p in outline(cfg).parameters()) <= MOST_PARAMETERS_OF_A_SMALL_NETWORK
    )
    epochs, steps = (30, 300) if "weights" in given else (100, 1000)
    return FINE_TUNING | {
        "recipe": "fine-tune",
        "epochs": max(epochs, math.ceil(steps / _steps_per_epoch(images, given, 8))),
        "batch_size": 8,
        "lr": 0.003 if is_small else 0.0003,
        "warmup_steps": 10,
    }


def settle(recipe: DetectorRecipe, facts: Facts, progress: Progress) -> DetectorRecipe:
    """Check the network at its size, and say what is kept of the weights and the cfg."""
    cfg, classes = recipe.parsed_cfg(), len(facts["classes"])
    own_size = Cfg.parse(recipe.network, cfg.net.source).size
    if not outline(cfg).takes_any_size and (recipe.multi_scale or cfg.size != own_size):
        raise InputError(
            f"{cfg.net.source}: has layers that fix the image's size.\n"
            "Leave out --image-size and --multi-scale."
        )
    recipe.own_schedule()  # refuses a policy that it doesn't know
    trained_for, loads_a_head = cfg.classes, False
    if recipe.weights:
        file = WeightsFile.open(Path(recipe.weights), cfg)
        trained_for, recipe = (
            file.cfg.classes,
            replace(recipe, seen=file.seen if file.is_whole else 0),
        )
        part = (
            "all layers"
            if file.is_whole
            else f"layers 0 to {file.layers - 1}; the rest start afresh"
        )
        progress.note(f"Weights: {part}")
        loads_a_head = file.layers >= cfg.heads[0]
    if loads_a_head and trained_for != classes:
        progress.note(
            f"Heads resized from {trained_for} to {classes} classes; every other layer is kept"
        )
    elif cfg.classes != classes:
        progress.note(f"The heads have the data's classes={classes}, not the cfg's {cfg.classes}")
    ignored = [key for key in CFG_KEYS_NOT_APPLIED if recipe.recipe == "cfg" and cfg.net.flag(key)]
    if ignored := ignored + unused_keys(cfg):
        progress.note(f"Keys of the cfg that aren't applied: {', '.join(ignored)}")
    return recipe
