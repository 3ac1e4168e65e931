"""The choice of a metric, apart from the code that computes it so that help stays quick."""

from typing import Any, Literal

from abreast.options import option

MetricName = Literal["rocauc", "ap", "accuracy", "rmse", "mae"]


def metric_option() -> Any:
    return option(None, "The score; ap is average precision.", shown="OGB's, or the usual one")
