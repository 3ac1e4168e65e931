"""A node model as a state dict of PyTorch Geometric's stock GraphSAGE, GCN or GAT."""

from pathlib import Path

import safetensors.torch
import torch

from abreast import files
from abreast.tasks import targets
from abreast.tasks.exporting import Trained, check_new
from abreast.tasks.nodes.model import NodeModel

CLASSES = {"sage": "GraphSAGE", "gcn": "GCN", "gat": "GAT"}


def export_pyg(trained: Trained, out: Path) -> list[Path]:
    check_new(out)
    recipe, facts = trained.recipe, trained.facts
    features, outputs = facts["features"], targets.output_count(facts["targets"])
    state = dict(trained.loaded(NodeModel(recipe, features, outputs)).state_dict())
    with files.replacing(out) as partial:
        save = safetensors.torch.save_file if out.suffix == ".safetensors" else torch.save
        save(state, partial)
    heads = f", heads={recipe.heads}" * (recipe.model == "gat")
    sizes = f"{features}, {recipe.hidden}, {recipe.layers}, {outputs}{heads}"
    trained.progress.note(f"Load it into torch_geometric.nn.{CLASSES[recipe.model]}({sizes})")
    scaling = facts.get("feature_columns", {}).get("scaling", {})
    if (
        facts["structural"]
        or any(scaling.get("shift", ()))
        or set(scaling.get("scale", [1])) != {1}
    ):
        trained.progress.warn(
            "Its inputs aren't your columns as they are: take features.npy from `abreast prepare`"
        )
    return [out]
