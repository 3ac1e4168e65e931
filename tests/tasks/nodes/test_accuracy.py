import numpy as np
import pytest

import abreast
from tests.ranks import lines

RECIPE = {
    "layers": 2,
    "hidden": 64,
    "fanout": "10,10",
    "lr": 0.01,
    "weight_decay": 5e-4,
    "epochs": 100,
}
DGL = {
    "cora_ogb": {"sage": 0.787, "gcn": 0.806, "gat": 0.784},
    "citeseer/citeseer.npz": {"sage": 0.681, "gcn": 0.678, "gat": 0.675},
}


@pytest.mark.parametrize("model", ["sage", "gcn", "gat"])
@pytest.mark.parametrize(
    "name", ["cora_ogb", pytest.param("citeseer/citeseer.npz", marks=pytest.mark.slow)]
)
def test_accuracy_is_dgls_on_the_same_recipe(real_data, tmp_path, name, model):
    runs = [
        abreast.train(
            "nodes", real_data(name), out=tmp_path / str(s), model=model, seed=s, **RECIPE
        )
        for s in range(3)
    ]
    assert np.mean([run.summary["test"] for run in runs]) >= DGL[name][model] - 0.015


def test_bfloat16_reaches_float32s_accuracy(cora, tmp_path):
    single, half = (
        abreast.train("nodes", cora, out=tmp_path / name, precision=name, **RECIPE)
        for name in ("fp32", "bf16")
    )
    first_losses = [lines(run.path / "steps.jsonl")[0]["loss"] for run in (single, half)]
    assert 0 < abs(first_losses[0] - first_losses[1]) < 0.02
    assert half.summary["test"] == pytest.approx(single.summary["test"], abs=0.02)


@pytest.mark.parametrize(("name", "lowest"), [("cora_tables", 0.83), ("amazon_photo", 0.90)])
def test_users_own_files_train_well_with_the_default_recipe(real_data, tmp_path, name, lowest):
    """The first steps of the default run are enough."""
    run = abreast.train("nodes", real_data(name), out=tmp_path / "run", max_steps=30)
    assert run.summary["test"] >= lowest
