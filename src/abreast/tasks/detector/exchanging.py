"""Whole models from Darknet's files, and back into them."""

from contextlib import ExitStack
from pathlib import Path

from torch import Tensor

from abreast import files
from abreast.data.store import Facts
from abreast.engine.folder import RunFolder
from abreast.errors import InputError, counted
from abreast.tasks.detector.annotations import read_names
from abreast.tasks.detector.darknet.cfg import Cfg
from abreast.tasks.detector.darknet.network import Network
from abreast.tasks.detector.darknet.weights import WeightsFile, write_weights
from abreast.tasks.detector.recipe import DetectorRecipe

SUFFIXES = (".cfg", ".weights", ".names")


def imported(
    cfg_path: Path, weights_path: Path, names_path: Path
) -> tuple[DetectorRecipe, Facts, dict[str, Tensor]]:
    """The recipe, the facts and the weights of a run that holds this model."""
    cfg, names = Cfg.read(cfg_path), read_names(names_path)
    file = WeightsFile.open(weights_path, cfg)
    if not file.is_whole:
        raise InputError(
            f"{weights_path}: has only layers 0 to {file.layers - 1} of {cfg_path}.\n"
            "Import a whole model, or train from these with --weights."
        )
    if file.cfg.classes != cfg.classes:
        raise InputError(
            f"{weights_path}: was trained with classes={file.cfg.classes}, but {cfg_path} has "
            f"classes={cfg.classes}.\nImport it with its own cfg and names, or train it for "
            "other classes with --weights."
        )
    if len(names) != cfg.classes:
        raise InputError(
            f"{names_path}: has {counted(len(names), 'name')}, but the model has "
            f"classes={cfg.classes}, in both {cfg_path} and {weights_path}.\n"
            "Give --names the names that it was trained with, one a line and in their order."
        )
    network = Network(cfg)
    file.load_into(network)
    recipe = DetectorRecipe(cfg=cfg_path, weights=weights_path, network=cfg.text, seen=file.seen)  # type: ignore[arg-type]
    return recipe, {"classes": names}, network.state_dict()


def export_darknet(
    run: RunFolder, recipe: DetectorRecipe, classes: list[str], seen: int, out: Path
) -> list[Path]:
    """Write `out` with each of the three suffixes."""
    stem = out.stem if out.suffix in SUFFIXES else out.name
    paths = [out.with_name(stem + suffix) for suffix in SUFFIXES]
    if taken := [path for path in paths if path.exists()]:
        raise InputError(f"{taken[0]}: already exists.\nChoose another --out, or delete it.")
    cfg = recipe.parsed_cfg().with_classes(len(classes))
    network = Network(cfg)
    run.load_weights(network)
    files.make_folder(out.parent)
    with ExitStack() as stack:
        to_cfg, to_weights, to_names = (stack.enter_context(files.replacing(p)) for p in paths)
        to_cfg.write_text(cfg.text, encoding="utf-8")
        to_names.write_text("".join(f"{name}\n" for name in classes), encoding="utf-8")
        write_weights(to_weights, network, seen)
    return paths
