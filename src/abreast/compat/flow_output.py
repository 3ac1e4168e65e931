"""Detections in darkflow's shape and places."""

import json
import shutil
import tempfile
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from abreast import files
from abreast.compat.translation import Translation
from abreast.errors import InputError
from abreast.tasks.detector.darknet.cfg import Cfg

USUAL_THRESHOLD = 0.25
SUPPRESSION = "Boxes are suppressed above IoU 0.45, not 0.4."
Entry = dict[str, Any]


def threshold_of(given: Namespace) -> float:
    if given.threshold > 0:
        return given.threshold
    head = (cfg := Cfg.read(Path(given.model))).layers[cfg.heads[-1]]
    return head.number("thresh", USUAL_THRESHOLD) if head.kind == "region" else USUAL_THRESHOLD


def as_darkflow(detections: Iterable[Entry], width: int, height: int) -> list[Entry]:
    """From ours, the surest first. A box keeps only its likeliest label."""
    found: dict[tuple[float, ...], Entry] = {}
    for detection in detections:
        x, y, right, bottom = map(min, map(int, detection["box"]), (width - 1, height - 1) * 2)
        entry = {name: detection[name] for name in ("label", "confidence")}
        corners = {"topleft": {"x": x, "y": y}, "bottomright": {"x": right, "y": bottom}}
        found.setdefault(tuple(detection["box"]), entry | corners)
    return list(found.values())


def add_images(given: Namespace, run: Path, runtime: dict[str, Any], found: Translation) -> None:
    folder = Path(given.imgdir)
    images = sorted(
        p for p in folder.glob("[!.]*") if p.suffix.lower() in (".jpg", ".jpeg", ".png")
    )
    if not images:
        raise InputError(f"{folder}: has no JPEG or PNG image.\nCheck --imgdir.")
    if given.json and len({image.stem for image in images}) < len(images):
        raise InputError(f"{folder}: two images differ only in their suffix.\nRename one.")
    options: dict[str, Any] = runtime | {"threshold": threshold_of(given)}
    drawn = None if given.json else "drawn"
    found.add("predict", run, folder, out="boxes.json", draw=drawn, **options)
    what = "a JSON file for each image" if given.json else "the pictures"
    found.differences += [f"Here {folder / 'out'} gets {what}, as in darkflow.", SUPPRESSION]

    def predict() -> None:
        from abreast.api import Run

        with tempfile.TemporaryDirectory(dir=files.cache_folder("scratch")) as scratch:
            # `predict` would read the folders inside too, with the pictures of an earlier call.
            (inputs := Path(scratch, "inputs")).mkdir()
            for image in images:
                (inputs / image.name).symlink_to(image.resolve())
            draw, out = drawn and Path(scratch, drawn), Path(scratch, "boxes.json")
            Run(run).predict(inputs, out=out, draw=draw, **options)
            files.make_folder(folder / "out")
            if draw:
                shutil.copytree(draw, folder / "out", dirs_exist_ok=True)
            else:
                _write_json(json.loads(out.read_bytes()), images, folder / "out")
        print(f"Predictions: {folder / 'out'}")

    found.in_place_of_last = predict


def _write_json(detections: list[Entry], images: list[Path], folder: Path) -> None:
    from abreast.tasks.detector.images import inspect

    by_image = defaultdict(list)
    for detection in detections:
        by_image[detection["image"]].append(detection)
    for image in images:
        entries = as_darkflow(by_image[image.name], *inspect(image).size)
        rounded = [entry | {"confidence": round(entry["confidence"], 2)} for entry in entries]
        with files.replacing(folder / f"{image.stem}.json") as partial:
            partial.write_text(json.dumps(rounded))


def add_video(given: Namespace, run: Path, runtime: dict[str, Any], found: Translation) -> None:
    video = files.free_name(Path("video.avi"))
    boxes = files.free_name(video.with_suffix(".json"))
    found.add(
        "predict", run, given.demo, out=boxes, draw=video, threshold=threshold_of(given), **runtime
    )
    found.differences += [
        f"No window opens: {video} is written, with or without --saveVideo.",
        SUPPRESSION,
    ]
