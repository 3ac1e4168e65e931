"""`abreast scale`: what more devices would buy."""

import re
import tempfile
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import torch

from abreast import files
from abreast.engine.devices import Devices, choose_devices
from abreast.engine.folder import RunFolder
from abreast.engine.journal import Request
from abreast.engine.launch import launch
from abreast.engine.recipe import Runtime
from abreast.errors import InputError, counted
from abreast.progress import Progress
from abreast.tasks import jobs

MODES = ("total", "per_device")  # which batch stays fixed
GOOD_EFFICIENCY, LARGE_SHARE = 0.7, 0.15
Row = dict[str, Any]


def parse_counts(given: Any) -> tuple[str, list[int]]:
    """The prefix that `--devices` needs for each count, and the counts, which start at 1."""
    text = ",".join(map(str, given)) if isinstance(given, list | tuple) else str(given)
    if not (found := re.fullmatch(r"(cpu:)?([1-9]\d{0,3}(,[1-9]\d{0,3})*)", text.replace(" ", ""))):
        raise InputError(
            f"--devices {text} isn't understood.\nGive counts such as 1,2,4 or cpu:1,2."
        )
    prefix = found[1] or ("" if torch.cuda.device_count() else "cpu:")
    return prefix, sorted({1, *map(int, found[2].split(","))})


def scale(
    setup: jobs.AnySetup,
    config: dict[str, Any],
    devices: Any,
    runtime: Runtime,
    epochs: int | None,
    progress: Progress,
) -> dict[str, Any]:
    prefix, counts = parse_counts(devices)
    present = joblib.cpu_count() if prefix else torch.cuda.device_count()
    # Every device gets the same threads at every count, or one process would be the whole machine.
    threads = runtime.threads or max(1, joblib.cpu_count() // min(present, counts[-1]))
    present = max(1, present // threads) if prefix else present
    rows: list[Row] = []
    for count in counts:
        recipe, found = setup.recipe, [dict[str, Any](), {}]
        wider = replace(
            recipe, batch_size=recipe.batch_size * count, micro_batches=recipe.micro_batches * count
        )
        setups = [setup, replace(setup, recipe=wider)]
        if prefix or count <= present:
            chosen = choose_devices(replace(runtime, devices=f"{prefix}{count}", threads=threads))
            progress.note(f"Timing {chosen}")
            found = _measured(setups[: 1 + (count > 1)], config, chosen, epochs, progress)
        for mode, each, row in zip(MODES, setups, (found[0], found[-1]), strict=True):
            sizes = {"devices": count, "batch_size": each.recipe.batch_size}
            rows.append({"fixed": mode, **sizes, "meaningful": count <= present, **row})
    for row in (row for row in rows if "samples_per_second" in row):
        row["speedup"] = row["samples_per_second"] / rows[0]["samples_per_second"]
        row["efficiency"] = row["speedup"] / row["devices"]
    rows.sort(key=lambda row: MODES.index(row["fixed"]))
    return {"threads": threads, "rows": rows, "verdict": verdict(rows)}


def _measured(
    setups: list[jobs.AnySetup],
    config: dict[str, Any],
    devices: Devices,
    epochs: int | None,
    progress: Progress,
) -> list[Row]:
    rows = [asdict(found) for found in launch(partial(jobs.time_steps, setups), devices, progress)]
    for row, setup in zip(rows, setups, strict=True) if epochs else ():
        progress.note(f"Training with batches of {setup.recipe.batch_size:,}")
        recipe = replace(setup.recipe, epochs=epochs)
        with tempfile.TemporaryDirectory(dir=files.cache_folder("scratch")) as folder:
            request = Request(
                RunFolder(Path(folder)), config | {"recipe": asdict(recipe), "stretches": []}
            )
            job = partial(jobs.train, replace(setup, recipe=recipe), request)
            row["test"] = launch(job, devices, progress)["test"]
    return rows


def verdict(rows: list[Row]) -> str:
    total, per_device = ([r for r in rows if r["fixed"] == m and r["meaningful"]] for m in MODES)
    if len(total) == 1:
        return "Only one device could be measured here, which says nothing about more."
    poor = next((i for i, row in enumerate(total) if row["efficiency"] < GOOD_EFFICIENCY), None)
    if poor is None:
        best = total[-1]
        return (
            f"It scales well: {best['devices']} devices give {best['speedup']:.1f} times the speed."
        )
    row, past = total[poor], f"Past {counted(total[poor - 1]['devices'], 'device')}"
    if row["loading"] > max(LARGE_SHARE, row["communicating"]):
        return (
            f"{past} loading can't keep up: give each more cores, or for nodes try --data-on gpu."
        )
    if row["synchronises_norm"] and row["communicating"] > LARGE_SHARE:
        return f"{past} batch norm's exchanges cost too much: use --micro-batches {row['devices']}."
    if row["steps_per_epoch"] == 1:
        return (
            f"{past} the shares are too small, and a batch is the whole training set: stay there."
        )
    if per_device[poor]["efficiency"] >= GOOD_EFFICIENCY:
        return f"{past} the shares are too small: raise --batch-size or use --micro-batches."
    if row["communicating"] > LARGE_SHARE:
        return (
            f"{past} exchanging gradients costs too much: raise --batch-size a lot, or stay there."
        )
    return f"{past} each computes more slowly, as when they share memory or cores: stay there."
