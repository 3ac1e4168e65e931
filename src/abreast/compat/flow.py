"""darkflow's `flow` command."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import Any

from abreast import files
from abreast.compat import flow_models, flow_output
from abreast.compat.translation import Translation
from abreast.engine import checkpoint
from abreast.engine.folder import RunFolder
from abreast.errors import InputError

DEFAULTS: dict[str, tuple[Any, str]] = {
    "model": ("", "a .cfg file"),
    "load": ("", "a .weights file, a checkpoint's step, or -1 for the latest"),
    "labels": ("labels.txt", "class names"),
    "config": ("./cfg/", "has coco.names"),
    "backup": ("./ckpt/", "where runs go"),
    "binary": ("./bin/", "has no effect"),
    "gpu": (0.0, "the share of each card's memory; 0 is the CPU"),
    "gpuName": ("/gpu:0", "cards, between commas"),
    "train": (False, "train"),
    "dataset": ("../pascal/VOCdevkit/IMG/", "images to train on"),
    "annotation": ("../pascal/VOCdevkit/ANN/", "their XML files"),
    "trainer": ("rmsprop", "or adam, sgd, momentum"),
    "lr": (1e-5, "the learning rate"),
    "momentum": (0.0, "of rmsprop and momentum"),
    "batch": (16, "images a step"),
    "epoch": (1000, "passes over the data"),
    "save": (2000, "images between checkpoints"),
    "keep": (20, "checkpoints to keep"),
    "summary": ("", "turns TensorBoard's logs on"),
    "imgdir": ("./sample_img/", "images to predict; results go to its out/"),
    "threshold": (-0.1, "if positive, in place of the cfg's"),
    "json": (False, "write JSON instead of pictures"),
    "demo": ("", "a video file"),
    "queue": (1, "has no effect"),
    "saveVideo": (False, "write video.avi"),
    "savepb": (False, "export the model, as ONNX"),
    "pbLoad": ("", "is refused"),
    "metaLoad": ("", "is refused"),
    "verbalise": (True, "show progress"),
}
OPTIMIZERS = {"rmsprop": "rmsprop", "adam": "adam", "sgd": "sgd", "momentum": "sgd"}


def _truth(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ArgumentTypeError(f"{text!r} isn't true or false")
    return text.lower() == "true"


def flags(parser: ArgumentParser) -> None:
    for name, (default, meaning) in DEFAULTS.items():
        how: Any = {"type": type(default)}
        if isinstance(default, bool):
            how = {"type": _truth, "nargs": "?", "const": True}
        parser.add_argument(f"--{name}", default=default, help=meaning, **how)


def runtime_of(given: Namespace, found: Translation) -> dict[str, Any]:
    cards = re.findall(r"\d+", given.gpuName)
    if given.devices or given.gpu <= 0 or "cpu" in given.gpuName.lower():
        if not given.devices and given.gpuName != DEFAULTS["gpuName"][0]:
            found.differences.append("As in darkflow, it runs on the CPU unless --gpu is above 0.")
        devices = given.devices or "cpu"
    else:
        devices = f"cuda:{','.join(cards)}"
    fraction = given.gpu if 0 < given.gpu < 1 and not devices.startswith("cpu") else None
    return {"devices": devices, "memory_fraction": fraction, "quiet": not given.verbalise}


def flow(given: Namespace) -> Translation:
    flow_models.check_model(given)
    found = Translation()
    runtime = runtime_of(given, found)
    if given.demo == "camera":
        raise InputError("--demo camera: Abreast reads no camera.\nRecord a video, and give that.")
    if given.demo and given.train:
        raise InputError("--demo and --train can't be combined.\nTrain first, then pass --load -1.")
    run = _train(given, runtime, found) if given.train else flow_models.trained_run(given, found)
    if given.savepb:
        graph = files.free_name(Path("built_graph", f"{Path(given.model).stem}.onnx"))
        found.add("export", run, format="onnx", out=graph)
        found.differences.append("--savepb exports ONNX, with the classes in its metadata.")
    if given.demo:
        flow_output.add_video(given, run, runtime, found)
    elif not (given.train or given.savepb):
        flow_output.add_images(given, run, runtime, found)
    unused = {"binary": "give --load the weights' whole path", "queue": "frames are always batched"}
    unused |= {} if given.train else {"max_steps": "it is for --train"}
    unused |= {} if given.train or flow_models.checkpoint_of(given) else {"out": "it names a run"}
    for name, reason in unused.items():
        if getattr(given, name) != DEFAULTS.get(name, [None])[0]:
            found.differences.append(f"--{name.replace('_', '-')} has no effect: {reason}.")
    return found


def _train(given: Namespace, runtime: dict[str, Any], found: Translation) -> Path:
    if given.trainer not in OPTIMIZERS:
        raise InputError(
            f"--trainer {given.trainer}: isn't here.\nChoose among: {', '.join(OPTIMIZERS)}."
        )
    momentum = {"rmsprop": given.momentum, "momentum": given.momentum or 0.9}.get(given.trainer, 0)
    recipe = {"optimizer": OPTIMIZERS[given.trainer], "lr": given.lr, "momentum": momentum}
    recipe |= {"batch_size": given.batch, "epochs": given.epoch}
    runtime = runtime | {
        "checkpoint_every": max(1, given.save // max(1, given.batch)),
        "keep_checkpoints": given.keep,
        "tensorboard": bool(given.summary),
        "max_steps": given.max_steps,
    }
    if given.summary:
        found.differences.append(
            "TensorBoard's logs go to tensorboard/ in the run, not to --summary."
        )
    if (saved := flow_models.checkpoint_of(given)) and _is_unfinished_with(*saved, recipe, given):
        found.add("resume", saved[0], **runtime)
        found.differences.append("The run goes on exactly where it stopped, to its own last epoch.")
        return saved[0]
    run = given.out or files.free_name(Path(given.backup, Path(given.model).stem))
    found.add(
        *("train", "detector"),
        images=given.dataset,
        annotations=given.annotation,
        names=flow_models.names_of(given, found),
        cfg=given.model,
        weights=flow_models.weights_of(given, found),
        out=run,
        recipe="fine-tune",
        schedule="constant",
        warmup_steps=0,
        weight_decay=0,
        **recipe,
        **runtime,
    )
    notes = {
        "About a fifth of the images are held out, to validate and to test.": True,
        "The loss is Darknet's, the gradient is clipped to 10, and augmentation is ours.": True,
        "--batch is for all devices together, and no image is dropped from an epoch.": True,
        "RMSprop has PyTorch's smoothing of 0.99.": given.trainer == "rmsprop",
        f"The momentum is {momentum:g}; darkflow never passed --momentum on.": momentum
        or given.momentum,
        "This is a new run from that checkpoint's weights, so steps count from 1.": saved,
    }
    found.differences += [note for note, applies in notes.items() if applies]
    return run


def _is_unfinished_with(path: Path, step: int, recipe: dict[str, Any], given: Namespace) -> bool:
    """Whether this is the latest step of a run that these same flags started."""
    run = RunFolder(path)
    own, reading = run.config()["recipe"], run.config()["data"]["reading"]
    places = {"images": given.dataset, "annotations": given.annotation}
    return (
        own.items() >= recipe.items()
        and all(reading[name] == str(Path(place).resolve()) for name, place in places.items())
        and checkpoint.step_of(checkpoint.listed_in(run.checkpoints)[0]) == step
        and run.epochs_logged() < own["epochs"]
    )
