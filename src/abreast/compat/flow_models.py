"""Finding the model that darkflow's `--model`, `--load` and `--labels` name."""

import hashlib
import re
from argparse import Namespace
from pathlib import Path

from abreast import files
from abreast.compat.translation import Translation
from abreast.engine import checkpoint
from abreast.errors import InputError

VOC = (
    "aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike "
    "person pottedplant sheep sofa train tvmonitor"
)
# For these cfgs, darkflow doesn't read --labels.
VOC_MODELS = (
    "yolo-full",
    "yolo-tiny",
    "yolo-small",
    "yolov1",
    "tiny-yolov1",
    "tiny-yolo-voc",
    "yolo-voc",
)
COCO_MODELS = ("yolo", "tiny-yolo", "yolo-coco", "tiny-coco")
NO_TENSORFLOW = (
    "which Abreast can't read.\nLoad a Darknet .weights file, or train again with these flags."
)


def check_model(given: Namespace) -> None:
    if given.pbLoad or given.metaLoad:
        raise InputError(f"--pbLoad and --metaLoad name a TensorFlow graph, {NO_TENSORFLOW}")
    if not given.model or not Path(given.model).is_file():
        raise InputError(f"--model {given.model!r}: no such file.\nGive a Darknet .cfg file.")


def names_of(given: Namespace, found: Translation) -> Path:
    stem = Path(given.model).stem
    if stem not in (*VOC_MODELS, *COCO_MODELS):
        return Path(given.labels)
    if given.labels != "labels.txt":
        found.differences.append(f"--labels is used, which darkflow ignores for {stem}.cfg.")
        return Path(given.labels)
    names = Path(given.config, "coco.names")
    if stem in VOC_MODELS and not (names := files.cache_folder("flow") / "voc.names").exists():
        with files.replacing(names) as partial:
            partial.write_text(VOC.replace(" ", "\n") + "\n")
    found.differences.append(f"As in darkflow, {stem}.cfg has the names in {names}.")
    return names


def runs_of(given: Namespace) -> list[Path]:
    """This cfg's runs in `--backup`, and any at `--out`, from the latest back."""
    pattern = re.escape(Path(given.model).stem) + r"(-\d+)?"
    found = [p for p in Path(given.backup).glob("*") if re.fullmatch(pattern, p.name)]
    runs = [
        run
        for run in [*found, *filter(None, [given.out])]
        if checkpoint.listed_in(run / "checkpoints")
    ]
    return sorted(runs, key=lambda run: -(run / "steps.jsonl").stat().st_mtime_ns)


def checkpoint_of(given: Namespace) -> tuple[Path, int] | None:
    """The run and the step, if `--load` is a number other than 0."""
    if not re.fullmatch(r"-?\d+", given.load) or not (wanted := int(given.load)):
        return None
    kept = [
        (run, checkpoint.step_of(path))
        for run in runs_of(given)
        for path in checkpoint.listed_in(run / "checkpoints")
    ]
    if matching := [(run, step) for run, step in kept if wanted < 0 or step == wanted]:
        return matching[0]
    stem = f"{Path(given.model).stem}-{'*' if wanted < 0 else wanted}"
    if theirs := [p for end in ("meta", "index") for p in Path(given.backup).glob(f"{stem}.{end}")]:
        raise InputError(f"{theirs[0]}: is a TensorFlow checkpoint, {NO_TENSORFLOW}")
    steps = ", ".join(str(step) for _, step in kept) or "none"
    raise InputError(
        f"--load {wanted}: {given.backup} has no such checkpoint of this cfg (it has {steps}).\n"
        "Give one of those, a .weights file, or another --backup."
    )


def weights_of(given: Namespace, found: Translation) -> Path | None:
    """The file that `--load` means. A checkpoint's is exported by a command that is added."""
    if saved := checkpoint_of(given):
        run, step = saved
        weights = _kept_for(run / "checkpoints" / f"step-{step:09}.safetensors") / "model.weights"
        if not weights.exists():
            found.add("export", run, format="darknet", step=step, out=weights)
        return weights
    if re.search(r"\.(meta|index|pb|ckpt|data-\d+-of-\d+)$", given.load):
        raise InputError(f"{given.load}: is a TensorFlow checkpoint, {NO_TENSORFLOW}")
    return None if given.load in ("", "0") else Path(given.load)


def needed_weights(given: Namespace, found: Translation) -> Path:
    if (weights := weights_of(given, found)) is None:
        raise InputError(
            "Without --load the weights would be random.\nGive a .weights file, a step or -1."
        )
    return weights


def trained_run(given: Namespace, found: Translation) -> Path:
    """A run whose model is the loaded one, after the commands that are added."""
    weights = needed_weights(given, found)
    cfg, names = weights.with_suffix(".cfg"), weights.with_suffix(".names")
    if checkpoint_of(given):
        run = weights.parent / "run"
    else:
        cfg, names = Path(given.model), names_of(given, found)
        run = _kept_for(cfg, weights, names) / "run"
    if not (run / "summary.json").exists():
        found.add("import", cfg, weights, names=names, out=run)
    else:
        found.differences.append(f"The model was imported into {run} before.")
    return run


def _kept_for(*sources: Path) -> Path:
    """A folder in the cache, which is another once one of these files changes."""
    if missing := [path for path in sources if not path.is_file()]:
        raise InputError(f"{missing[0]}: no such file.\nCheck --load and --labels.")
    stamps = [
        (str(path.resolve()), path.stat().st_size, path.stat().st_ctime_ns) for path in sources
    ]
    return files.cache_folder("flow") / hashlib.sha256(repr(stamps).encode()).hexdigest()[:16]
