"""The page. Everything that comes from a user goes through `escape`."""

import json
from collections.abc import Mapping
from html import escape
from typing import Any

import numpy as np
from numpy.typing import NDArray

from abreast import files
from abreast.engine.folder import DETAILS, EPOCHS, REPORT, STEPS, SUMMARY, RunFolder
from abreast.report import charts

MOST_POINTS = 400
POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2530; max-width: 980px; margin: 2em auto;
       padding: 0 1em; background: #fff }
h2 { margin-top: 1.8em; border-bottom: 1px solid #d8dee5 }
table { border-collapse: collapse } th { text-align: left; font-weight: 500; color: #52606d }
th, td { padding: 2px 14px 2px 0; overflow-wrap: anywhere }
.row { display: flex; flex-wrap: wrap; gap: 12px 30px; align-items: start }
figure { margin: 0; width: 470px; max-width: 100% } figure > svg, img { width: 100%; height: auto }
figcaption { color: #52606d; font-size: 13px } meter { width: 240px }
.matrix { display: block; overflow-x: auto; font-size: 13px }
.matrix td, .matrix th { padding: 4px 8px; overflow-wrap: normal } .matrix td { text-align: right }
.matrix thead th { writing-mode: vertical-rl; rotate: 180deg }
"""
Log = dict[str, NDArray[np.float64]]


def write_report(run: RunFolder) -> None:
    config, name = run.config(), escape(run.path.resolve().name)
    summary, details = (
        files.read_json(path) if (path := run.path / file).exists() else {}
        for file in (SUMMARY, DETAILS)
    )
    steps = _log(run, STEPS, "step", "epoch", "loss", "lr", "seconds", "wait_seconds")
    epochs = _log(run, EPOCHS, "epoch", "valid", "seconds")
    sections = {
        "Result": _result(summary, config),
        "Training": _curves(steps, epochs, summary.get("metric", "score")),
        "On the test split": _test(details),
        "Where the time went": _times(steps, epochs),
        "Recipe": _recipe(config),
    }
    body = "".join(f"<h2>{title}</h2>\n{text}\n" for title, text in sections.items() if text)
    page = (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{name}</title><style>{STYLE}</style>\n<h1>{name}</h1>\n{body}</html>\n"
    )
    with files.replacing(run.path / REPORT) as partial:
        partial.write_text(page, encoding="utf-8", errors="replace")


def _log(run: RunFolder, name: str, *fields: str) -> Log:
    with (run.path / name).open(encoding="utf-8") as file:
        lines = (json.loads(line) for line in file if line.endswith("\n"))
        rows = np.array([[line[field] for field in fields] for line in lines], np.float64)
    return dict(zip(fields, rows.reshape(-1, len(fields)).T, strict=True))


def _table(rows: Mapping[str, Any]) -> str:
    def shown(value: Any) -> str:
        parts = value if isinstance(value, list) else [value]
        return escape(", ".join(f"{v:.4g}" if isinstance(v, float) else str(v) for v in parts))

    cells = (f"<tr><th>{escape(n)}<td>{shown(v)}" for n, v in rows.items() if v is not None)
    return f"<table>{''.join(cells)}</table>"


def _row(*parts: str) -> str:
    return f'<div class="row">{"".join(parts)}</div>' if any(parts) else ""


def _figure(content: str, caption: str) -> str:
    return f"<figure>{content}<figcaption>{escape(caption)}</figcaption></figure>"


def _result(summary: dict[str, Any], config: dict[str, Any]) -> str:
    if not summary:
        return "<p>The run stopped before its end.</p>"
    rows = {
        f"Test {summary['metric']}": summary["test"],
        f"Validation {summary['metric']}": summary["valid"],
        "Best epoch": summary["best_epoch"],
        "Steps": summary["steps"],
        "Devices": summary["devices"] or None,
        "Task": config["task"],
        "Data": config["data"]["location"],
    }
    return _row(_table(rows), _table(summary.get("per_class", {})))


def _curves(steps: Log, epochs: Log, metric: str) -> str:
    if not (count := len(steps["step"])):
        return ""
    width = -(-count // MOST_POINTS)
    starts = np.arange(0, count, width)
    x, loss, rate = (
        np.add.reduceat(steps[name], starts) / np.diff(starts, append=count)
        for name in ("step", "loss", "lr")
    )
    caption = "Training loss" + f", as means of {width:,} steps" * (width > 1)
    figures = [_figure(charts.chart({"loss": (x, loss)}, "Step", "Loss"), caption)]
    if np.isfinite(epochs["valid"]).any():
        curve = charts.chart({metric: (epochs["epoch"], epochs["valid"])}, "Epoch", metric)
        figures.append(_figure(curve, f"Validation {metric}"))
    if np.ptp(steps["lr"]):
        figures.append(_figure(charts.chart({"lr": (x, rate)}, "Step", "Rate"), "Learning rate"))
    return _row(*figures)


def _test(details: dict[str, Any]) -> str:
    figures = []
    if curves := details.get("roc"):
        curve = charts.chart(curves, "False positive rate", "True positive rate", diagonal=True)
        named = (
            next(iter(curves))
            if details["targets"] == 1
            else f"{len(curves)} of {details['targets']:,} targets"
        )
        figures.append(_figure(curve, f"ROC of {named}"))
    for name, points in details.get("parity", {}).items():
        plot = charts.chart({name: points}, "True", "Predicted", points=True, diagonal=True)
        figures.append(_figure(plot, f"{name}: {len(points[0]):,} examples"))
    if curves := details.get("precision_recall"):
        curve = charts.chart(curves, "Recall", "Precision")
        figures.append(_figure(curve, "Precision and recall of each class, at IoU 0.5"))
    for sample in details.get("detections", []):
        picture = f'<img alt="" src="data:image/jpeg;base64,{escape(sample["jpeg"])}">'
        figures.append(_figure(picture, sample["name"]))
    return _confusion(details["confusion"]) if "confusion" in details else _row(*figures)


def _confusion(matrix: dict[str, Any]) -> str:
    names, rows = [escape(name) for name in matrix["classes"]], []
    for name, counts in zip(names, matrix["counts"], strict=True):
        shades = (0.6 * count / max(1, sum(counts)) for count in counts)
        cells = (
            f'<td style="background:rgba(31,119,180,{shade:.2f})">{count:,}'
            for count, shade in zip(counts, shades, strict=True)
        )
        rows.append(f"<tr><th>{name}{''.join(cells)}")
    return (
        f"<p>A row for each true {escape(matrix['target'])}, and a column for each prediction.</p>"
        f'<table class="matrix"><thead><tr><td>{"".join(f"<th>{name}" for name in names)}'
        f"<tbody>{''.join(rows)}</table>"
    )


def _times(steps: Log, epochs: Log) -> str:
    in_whole_epochs = steps["seconds"][steps["epoch"] <= len(epochs["epoch"])].sum()
    parts = {
        "The first step, with any compiling": steps["seconds"][:1].sum(),
        "Computing and exchanging": (steps["seconds"] - steps["wait_seconds"])[1:].sum(),
        "Waiting for data": steps["wait_seconds"][1:].sum(),
        "Validating": max(0, epochs["seconds"].sum() - in_whole_epochs),
    }
    if not (total := sum(parts.values())):
        return ""
    rows = (
        f'<tr><th>{name}<td><meter value="{seconds / total:.3f}"></meter>'
        f"<td>{seconds:,.1f} s<td>{seconds / total:.0%}"
        for name, seconds in parts.items()
    )
    median = np.median(steps["seconds"])
    return f"<table>{''.join(rows)}</table><p>The median step took {median:.3g} s.</p>"


def _recipe(config: dict[str, Any]) -> str:
    # A detector's `network` is its whole cfg.
    options = {n.replace("_", "-"): v for n, v in config["recipe"].items() if n != "network"}
    stretches = {
        f"epochs after step {s['after_step']:,}": f"{s['to_epochs']}, from {s['from_epochs']}"
        for s in config["stretches"]
    }
    return _row(_table(options | stretches), _table(config["versions"]))
