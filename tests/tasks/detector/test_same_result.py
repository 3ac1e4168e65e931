"""Two and three real processes against one, with augmentation and dropout on."""

import pytest

from tests.pictures import detector_setup, save_voc, tiny_cfg, write
from tests.ranks import assert_same_run, train_all

NET = "batch=7\nmax_batches=6\nlearning_rate=0.001\nburn_in=2\nhue=.1\nsaturation=1.5\nexposure=1.5"
MIDDLE = "[dropout]\nprobability=.2\n[maxpool]\nsize=2\nstride=2\n[upsample]\n[shortcut]\nfrom=-4\n"
CASES = {
    **{
        f"{head}, {k} micro-batches": (head, {"micro_batches": k})
        for head in ("yolo", "region")
        for k in (1, 2, 4)
    },
    "detection, split": ("detection", {}),
    "detection, whole": ("detection", {"micro_batches": 3}),
    "varying size": ("yolo", {"multi_scale": True}),
    "fine-tuning with a batch of 2": (
        "yolo",
        {"recipe": "fine-tune", "batch_size": 2, "epochs": 1},
    ),
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    root = tmp_path_factory.mktemp("same")
    data, setups = save_voc(root / "data", train=range(13)), {}
    for name, (head, options) in CASES.items():
        cfg = write(root / f"{head}.cfg", tiny_cfg(head, NET, MIDDLE))
        setups[name] = detector_setup(data, cfg=cfg, precision="fp64", **options)
        assert setups[name].recipe.recipe == options.get("recipe", "cfg")
    return {count: train_all(setups, count, root) for count in (1, 2, 3)}


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("name", CASES)
def test_several_processes_match_one_and_give_its_scores(results, name, count):
    assert_same_run(results[1][name], results[count][name])
