"""What the tasks' exporters share."""

import json
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from abreast import files
from abreast.data.store import Facts
from abreast.engine.folder import RunFolder
from abreast.errors import InputError
from abreast.extras import require_extra
from abreast.progress import Progress

Model = TypeVar("Model", bound=nn.Module)
OPSET = 18


@dataclass(frozen=True)
class Trained:
    run: RunFolder
    recipe: Any
    facts: Facts
    step: int | None  # of the checkpoint, or None for the best model
    progress: Progress

    def loaded(self, model: Model) -> Model:
        self.run.load_weights(model, self.step)
        return model.eval()


def check_new(*paths: Path) -> None:
    if taken := [path for path in paths if path.exists()]:
        raise InputError(f"{taken[0]}: already exists.\nChoose another --out, or delete it.")
    files.make_folder(paths[0].parent)


def write_onnx(
    model: nn.Module,
    inputs: Mapping[str, tuple[Tensor, dict[int, str]]],
    outputs: list[str],
    metadata: Mapping[str, Any],
    out: Path,
) -> list[Path]:
    """`inputs` has an example of each, and the names of its dimensions that may vary."""
    require_extra("export", "ONNX")
    check_new(out)
    with _quietly():
        program = torch.onnx.export(
            model.eval(),
            tuple(example for example, _ in inputs.values()),
            input_names=list(inputs),
            output_names=outputs,
            dynamic_shapes=[varying for _, varying in inputs.values()],
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program
    program.model.metadata_props.update({name: json.dumps(v) for name, v in metadata.items()})
    for node in program.model.graph:  # these hold stack traces, with this machine's paths
        node.metadata_props.clear()
    with files.replacing(out) as partial:
        partial.write_bytes(program.model_proto.SerializeToString())
    return [out]


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of libraries that aren't installed, and that these models don't use."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
