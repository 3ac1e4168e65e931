"""Results as a terminal shows them."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from abreast.api import Run

TITLES = {"total": "At a fixed total batch", "per_device": "At a fixed batch per device"}
COLUMNS = {
    "devices": ("Devices", "{}"),
    "batch_size": ("Batch", "{:,}"),
    "samples_per_second": ("Samples/s", "{:,.0f}"),
    "epoch_seconds": ("Epoch s", "{:,.2f}"),
    "speedup": ("Speed-up", "{:.2f}"),
    "efficiency": ("Efficiency", "{:.0%}"),
    "loading": ("Loading", "{:.0%}"),
    "computing": ("Computing", "{:.0%}"),
    "communicating": ("Communicating", "{:.0%}"),
    "test": ("Test  ", "{:.4f}"),
}


def print_classes(result: dict[str, Any]) -> None:
    for name, score in result.get("per_class", {}).items():
        if score is not None:
            print(f"  {name}: {score:.4f}")


def print_summary(run: "Run") -> None:
    summary = run.summary
    if summary["valid"] is not None:
        print(f"Best epoch: {summary['best_epoch']}")
        print(f"Validation {summary['metric']}: {summary['valid']:.4f}")
        print(f"Test {summary['metric']}: {summary['test']:.4f}")
        print_classes(summary)
    print(f"Run: {run.path}")


def print_scaling(result: dict[str, Any]) -> None:
    columns = {name: column for name, column in COLUMNS.items() if name in result["rows"][0]}
    for mode, title in TITLES.items():
        print(f"{title}:", "  ".join(heading for heading, _ in columns.values()), sep="\n")
        for row in (row for row in result["rows"] if row["fixed"] == mode):
            cells = [
                (form.format(row[name]) if name in row else "-").rjust(len(heading))
                for name, (heading, form) in columns.items()
            ]
            print(*cells, *["meaningless: more than are here"] * (not row["meaningful"]), sep="  ")
        print()
    print(result["verdict"])
