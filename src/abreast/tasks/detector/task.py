"""Detection as the engine and the API see it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from abreast import keys
from abreast.data.splits import split_ids
from abreast.data.store import Facts, Store
from abreast.data.tables import listed
from abreast.engine.sharing import Sharing
from abreast.engine.site import Site
from abreast.engine.task import Loss, Metric, Score
from abreast.engine.trainer import dtype_of
from abreast.errors import InputError
from abreast.progress import Progress
from abreast.tasks.detector import converting, defaults, exchanging, media
from abreast.tasks.detector.augmenting import Augmentation, augmented, varied_size
from abreast.tasks.detector.darknet.network import Network, outline
from abreast.tasks.detector.darknet.weights import WeightsFile
from abreast.tasks.detector.detecting import as_floats, detect
from abreast.tasks.detector.heads.head import Truths
from abreast.tasks.detector.recipe import Detecting, DetectorReading, DetectorRecipe
from abreast.tasks.detector.reporting import thumbnail, write_detections
from abreast.tasks.detector.scoring import (
    Detections,
    TrueBoxes,
    average_precisions,
    precision_curves,
)
from abreast.tasks.kind import Given, Kind

LOWEST_SCORED_CONFIDENCE = 0.005
IMAGES_PER_PART, IMAGES_IN_REPORT = 512, 6
MOST_IMAGES_PER_CHUNK = 16
FINE_TUNING = Augmentation(jitter=0.15, flips=True, hue=0.02, saturation=1.3, exposure=1.3)
PADDING_BOX = (0.5, 0.5, 0.5, 0.5)


@dataclass(frozen=True)
class DetectorBatch:
    pixels: Tensor  # [images, height, width, 3] bytes, a quarter of what floats would be to send
    truths: Truths
    image_ids: Tensor  # [images] which key dropout
    key: int
    seen: int  # images trained on so far


class DetectorTask:
    loads_on_device = is_foreign = False

    def __init__(self, store: Store, recipe: DetectorRecipe, trained_on: Facts, site: Site) -> None:
        cv2.setNumThreads(0)  # loaders work on different images instead
        self.store, self.recipe, self.classes = store, recipe, trained_on["classes"]
        self.metric, self.dtype = Metric(recipe.metric, higher_is_better=True), dtype_of(recipe)
        self.cfg, self.media = recipe.parsed_cfg(), media.open_media(store)
        self.train_size = store.facts["splits"]["train"]["size"] if "splits" in store.facts else 0
        self.augmentation = self._augmentation()

    def _augmentation(self) -> Augmentation:
        if self.recipe.no_augment or self.recipe.recipe != "cfg":
            return Augmentation() if self.recipe.no_augment else FINE_TUNING
        net, jitter = self.cfg.net, outline(self.cfg).heads[-1].jitter
        colours = (
            net.number("hue", 0),
            net.number("saturation", 1) or 1,
            net.number("exposure", 1) or 1,
        )
        return Augmentation(min(jitter, 0.45), bool(net.number("flip", 1)), *colours)

    @cached_property
    def _arrays(self) -> dict[str, NDArray[Any]]:
        """A store that is only for prediction has no boxes."""
        return {name: self.store.array(name) for name in self.store.arrays}

    def build_model(self) -> Network:
        network = Network(self.cfg.with_classes(len(self.classes)))
        if self.recipe.weights:
            WeightsFile.open(Path(self.recipe.weights), self.cfg).load_into(network)
        return network

    def load(self, ids: Tensor, key: int, step: int = 1) -> DetectorBatch:
        arrays, images = self._arrays, self._arrays["train"][ids.numpy()]
        width, height = size = (
            varied_size(self.cfg.size, key) if self.recipe.multi_scale else self.cfg.size
        )
        offsets = arrays["box_offsets"]
        most = int((offsets[images + 1] - offsets[images]).max(initial=1))
        pixels = np.empty((len(images), height, width, 3), np.uint8)
        boxes = np.full((len(images), most, 4), PADDING_BOX)
        classes, is_real = (
            np.zeros((len(images), most), np.int64),
            np.zeros((len(images), most), bool),
        )
        for place, image in enumerate(images.tolist()):
            own, own_key = (
                slice(offsets[image], offsets[image + 1]),
                keys.derive(key, "image", image),
            )
            pixels[place], corners, kept = augmented(
                self.media.read(image), arrays["boxes"][own], size, self.augmentation, own_key
            )
            low, high, count = corners[kept, :2], corners[kept, 2:], int(kept.sum())
            boxes[place, :count] = np.hstack([(low + high) / 2, high - low])
            classes[place, :count], is_real[place, :count] = arrays["box_classes"][own][kept], True
        truths = Truths(
            torch.from_numpy(boxes).to(self.dtype), *map(torch.from_numpy, (classes, is_real))
        )
        seen = self.recipe.seen + step * self.recipe.batch_size
        return DetectorBatch(torch.from_numpy(pixels), truths, torch.from_numpy(images), key, seen)

    def loss(self, model: Any, batch: DetectorBatch) -> Loss:
        images, (count, height, width, _) = as_floats(batch.pixels, self.dtype), batch.pixels.shape
        raws = model(images, batch.image_ids if self.recipe.recipe == "cfg" else None, batch.key)
        pairs = zip(model.heads, raws, strict=True)
        losses = [
            head.loss(raw.to(self.dtype), batch.truths, (width, height), batch.seen)
            for head, raw in pairs
        ]
        return Loss(torch.stack(losses).sum(), images.new_full((), count))

    def _detect(
        self, model: Network, ids: Tensor, threshold: float, sharing: Sharing
    ) -> Detections:
        def compute(some: Tensor) -> Tensor:
            images = self.media.read_many(some.tolist())
            return torch.from_numpy(detect(model, self.cfg.size, images, some.tolist(), threshold))

        chunk = min(
            MOST_IMAGES_PER_CHUNK, max(1, self.recipe.batch_size // self.recipe.micro_batches)
        )
        return sharing.map_rows(compute, ids, chunk).numpy()

    def evaluate(self, model: Any, split: str, sharing: Sharing) -> float:
        ids, arrays = split_ids(self.store, split), self._arrays
        images = np.arange(len(arrays["sizes"])).repeat(np.diff(arrays["box_offsets"]))
        own = np.isin(images, ids.numpy())
        corners = arrays["boxes"][own] * np.tile(arrays["sizes"][images[own]], 2)
        true = TrueBoxes(images[own], arrays["box_classes"][own], corners, arrays["difficult"][own])
        found = self._detect(model, ids, LOWEST_SCORED_CONFIDENCE, sharing)
        precisions = average_precisions(found, true, eleven_point=self.metric.name == "map11")
        by_name = {name: precisions.get(label) for label, name in enumerate(self.classes)}

        def details() -> dict[str, Any]:
            curves = {self.classes[label]: c for label, c in precision_curves(found, true).items()}
            shown = ids[:: -(-len(ids) // IMAGES_IN_REPORT)].tolist()
            samples = [thumbnail(self.media, image, found, self.classes) for image in shown]
            return {"precision_recall": curves, "detections": samples}

        return Score(float(np.mean(list(precisions.values()))), details, by_name)

    def predict(
        self, model: Any, sharing: Sharing, options: Detecting
    ) -> Iterator[tuple[int, Detections]]:
        for part in torch.arange(self.store.facts["images"]).split(IMAGES_PER_PART):
            found = self._detect(model, part, options.threshold, sharing)
            ends = np.searchsorted(found[:, 0], part.numpy(), "right")
            yield from zip(part.tolist(), np.split(found, ends), strict=False)

    def write(self, out: Path, parts: Iterator[Any], options: Detecting) -> None:
        write_detections(out, parts, self.store, self.classes, options)


def check_scorable(
    store: Store, recipe: DetectorRecipe, trained_on: Facts, split: str, progress: Progress
) -> None:
    images = np.arange(store.facts["images"]).repeat(np.diff(store.array("box_offsets")))
    scored = np.isin(images, split_ids(store, split).numpy()) & ~store.array("difficult")
    present = set(store.array("box_classes")[scored].tolist())
    if absent := [
        name for label, name in enumerate(store.facts["classes"]) if label not in present
    ]:
        progress.note(f"On the {split} split, mAP skips classes without a box: {listed(absent)}")


def reading_like(
    trained: dict[str, Any], trained_on: Facts, data: Path, given: Given
) -> dict[str, Any]:
    """Other data has folders of its own, and the model's classes."""
    return {"on_bad_rows": trained["on_bad_rows"], "classes": trained_on["classes"]}


def check_fits(store: Store, trained_on: Facts) -> None:
    if store.facts.get("classes", trained_on["classes"]) != trained_on["classes"]:
        raise InputError(
            f"{store.source['location']}: has classes {listed(store.facts['classes'])}, but the "
            f"model has {listed(trained_on['classes'])}.\nGive data with the model's classes."
        )


DETECTOR = Kind(
    name="detector",
    recipe=DetectorRecipe,
    reading=DetectorReading,
    source_files=converting.source_files,
    convert=converting.convert,
    describe=converting.describe,
    settle=defaults.settle,
    check_fits=check_fits,
    open=DetectorTask,
    check_scorable=check_scorable,
    reading_like=reading_like,
    exporters={"darknet": exchanging.export_darknet, "onnx": exchanging.export_onnx},
    data_option="images",
    check_options=defaults.check_options,
    defaults=defaults.defaults,
    inputs=(media.input_files, media.convert_inputs),
    predicting=Detecting,
    predictions=(".json",),
)
