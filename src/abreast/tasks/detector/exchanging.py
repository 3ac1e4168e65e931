"""Whole models from Darknet's files, and into those or ONNX."""

from contextlib import ExitStack
from pathlib import Path

import torch
from torch import Tensor, nn

from abreast import files
from abreast.data.store import Facts
from abreast.errors import InputError, counted
from abreast.tasks.detector.annotations import read_names
from abreast.tasks.detector.darknet.cfg import Cfg
from abreast.tasks.detector.darknet.network import Network
from abreast.tasks.detector.darknet.weights import WeightsFile, write_weights
from abreast.tasks.detector.recipe import DetectorRecipe
from abreast.tasks.exporting import Trained, check_new, write_onnx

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


def _network(trained: Trained) -> tuple[Cfg, Network]:
    cfg = trained.recipe.parsed_cfg().with_classes(len(trained.facts["classes"]))
    return cfg, trained.loaded(Network(cfg))


def export_darknet(trained: Trained, out: Path) -> list[Path]:
    """Write `out` with each of the three suffixes."""
    stem = out.stem if out.suffix in SUFFIXES else out.name
    paths = [out.with_name(stem + suffix) for suffix in SUFFIXES]
    check_new(*paths)
    (cfg, network), classes = _network(trained), trained.facts["classes"]
    epochs, seen = trained.run.epochs_logged(), trained.recipe.seen
    if trained.step is not None:
        seen += trained.step * trained.recipe.batch_size
    elif epochs:
        seen += epochs * trained.facts["splits"]["train"]["size"]
    with ExitStack() as stack:
        to_cfg, to_weights, to_names = (stack.enter_context(files.replacing(p)) for p in paths)
        to_cfg.write_text(cfg.text, encoding="utf-8")
        to_names.write_text("".join(f"{name}\n" for name in classes), encoding="utf-8")
        write_weights(to_weights, network, seen)
    return paths


class _Decoding(nn.Module):
    def __init__(self, network: Network, size: tuple[int, int]) -> None:
        super().__init__()
        self.network, self.size = network, size

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        boxes, scores = self.network.decoded(self.network(images), self.size)
        centres, sides = boxes[..., :2], boxes[..., 2:]
        return torch.cat([centres - sides / 2, centres + sides / 2], -1), scores


def export_onnx(trained: Trained, out: Path) -> list[Path]:
    cfg, network = _network(trained)
    inputs = {"images": (torch.zeros(2, 3, *cfg.size[::-1]), {0: "images"})}
    classes = {"classes": trained.facts["classes"]}
    return write_onnx(_Decoding(network, cfg.size), inputs, ["boxes", "scores"], classes, out)
