import json
import os
import shutil
from itertools import groupby

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

import abreast
from abreast import InputError
from abreast.engine.plan import Plan
from abreast.engine.trainer import Trainer
from abreast.world import World
from tests.pictures import detector_setup, picture, save_voc, tiny_cfg, write

TRAINING = (
    "batch=4\nsubdivisions=2\nlearning_rate=0.1\nmomentum=0.8\ndecay=0.002\nburn_in=4\n"
    "max_batches=20\npolicy=steps\nsteps=-1,10\nscales=.5,.1"
)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """The same eight pictures in every split."""
    return save_voc(tmp_path_factory.mktemp("voc"), range(8), range(8), range(8))


def memorised(data, folder, head):
    cfg = write(folder / "t.cfg", tiny_cfg(head))
    run = abreast.train(
        "detector", data, cfg=cfg, out=folder / "run", epochs=150, no_augment=True, eval="none"
    )
    cfg.unlink()  # the run holds all that it needs
    return run


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    return memorised(data, tmp_path_factory.mktemp("yolo"), "yolo")


@pytest.mark.parametrize("head", ["yolo", "region", "detection"])
def test_each_head_memorises_eight_images(data, tmp_path, head, run):
    result = (run if head == "yolo" else memorised(data, tmp_path, head)).evaluate(split="train")
    assert (result["score"], result["per_class"]) == (1, {"blue": 1, "red": 1})


def assert_finds_the_objects(entries, seeds):
    groups = [list(group) for _, group in groupby(entries, lambda e: (e["image"], e.get("frame")))]
    for found, (_, objects) in zip(groups, map(picture, seeds), strict=True):
        ordered = sorted(found, key=lambda entry: entry["box"][0])
        expected = [(n, pytest.approx([a - 1, b - 1, c, d], abs=4)) for n, a, b, c, d in objects]
        assert [(entry["label"], entry["box"]) for entry in ordered] == expected


def test_a_folder_is_shared_among_processes_and_drawn(run, tmp_path):
    for seed in range(5):
        write(tmp_path / f"in/deep/{seed}.png", picture(seed)[0])
    write(tmp_path / "in/broken.jpg", "no")
    with pytest.raises(InputError, match=r"broken\.jpg: isn't a JPEG"):
        run.predict(tmp_path / "in", out=tmp_path / "p.json")
    options = {
        "on_bad_rows": "skip",
        "draw": tmp_path / "drawn",
        "devices": "cpu:2",
        "threshold": 0.5,
    }
    found = json.loads(run.predict(tmp_path / "in", out=tmp_path / "p.json", **options).read_text())
    assert list(found[0]) == ["image", "label", "confidence", "box"]
    assert found[0]["image"] == "deep/0.png"
    assert_finds_the_objects(found, range(5))
    drawn = cv2.imread(tmp_path / "drawn/deep/0.png")[..., ::-1]
    assert 0.02 < (drawn != picture(0)[0]).any(2).mean() < 0.4
    with pytest.raises(InputError, match="already exists"):
        run.predict(tmp_path / "in/deep/0.png", out=tmp_path / "p.json", draw=tmp_path / "drawn")


def test_a_folders_files_are_read_or_named(run, tmp_path, capsys):
    folder = write(tmp_path / "in/c.heic", "").parent
    write(folder / "d.mp4", "")
    with pytest.raises(InputError, match=r"no image that can be read, but has c\.heic"):
        run.predict(folder, out=tmp_path / "p.json")
    first, second = (Image.fromarray(picture(seed)[0]) for seed in (0, 1))
    first.save(folder / "a.jfif", quality=100)
    first.save(folder / "b.gif", save_all=True, append_images=[second])
    out = run.predict(folder, out=tmp_path / "p.json", threshold=0.5, draw=tmp_path / "drawn")
    assert_finds_the_objects(json.loads(out.read_text()), [0, 0])
    said = capsys.readouterr().err
    assert all(end in said for end in ("is read: b.gif", "JPEG: c.heic", "at a time: d.mp4"))


def test_drawings_go_to_a_name_that_suits_them(run, tmp_path):
    image, _ = (write(tmp_path / f"in/{seed}.png", picture(seed)[0]) for seed in range(2))
    out, drawn = tmp_path / "p.json", tmp_path / "s.jpg"
    for source in (image, image.parent):
        with pytest.raises(InputError, match="holds the input"):
            run.predict(source, out=out, draw=source)
    with pytest.raises(InputError, match="a folder for 2 images"):
        run.predict(image.parent, out=out, draw=drawn)
    run.predict(image, out=out, draw=drawn)
    assert cv2.imread(drawn).shape == (64, 96, 3)


def test_a_video_whose_path_is_not_utf8_is_refused(run, tmp_path):
    for name in (b"caf\xe9.avi", b"caf\xe9/in.avi"):
        with pytest.raises(InputError, match=r"caf\\xe9.*isn't UTF-8"):
            run.predict(write(tmp_path / os.fsdecode(name), "RIFF"), out=tmp_path / "p.json")


def test_a_video_is_shared_among_processes_and_drawn(run, tmp_path):
    writer = cv2.VideoWriter(tmp_path / "in.avi", cv2.VideoWriter.fourcc(*"FFV1"), 10, (96, 64))
    for seed in range(7):
        writer.write(picture(seed)[0][..., ::-1])
    writer.release()
    options = {"draw": tmp_path / "out.mp4", "devices": "cpu:2", "threshold": 0.5}
    found = json.loads(
        run.predict(tmp_path / "in.avi", out=tmp_path / "p.json", **options).read_text()
    )
    assert sorted({entry["frame"] for entry in found}) == list(range(7))
    assert_finds_the_objects(found, range(7))
    video = cv2.VideoCapture(tmp_path / "out.mp4")
    assert (video.get(cv2.CAP_PROP_FRAME_COUNT), video.get(cv2.CAP_PROP_FPS)) == (7, 10)


def test_an_exported_model_imports_and_scores_other_data(run, data, tmp_path):
    cfg, weights, names = run.export(format="darknet", out=tmp_path / "model")
    again = abreast.import_darknet(cfg, weights, names=names, out=tmp_path / "again")
    other = shutil.copytree(data, tmp_path / "other", ignore=shutil.ignore_patterns("ImageSets"))
    assert again.evaluate(other, split="all", metric="map11")["score"] == 1
    with pytest.raises(InputError, match="was imported, so it has no data"):
        again.evaluate()
    with pytest.raises(InputError, match="already exists"):
        run.export(format="darknet", out=weights)
    with pytest.raises(InputError, match="has 3 names"):
        abreast.import_darknet(cfg, weights, names=write(names, "a\nb\nc"), out=tmp_path / "bad")


def test_a_training_cfg_gives_darknets_recipe(data, tmp_path):
    setup = detector_setup(data, cfg=write(tmp_path / "t.cfg", tiny_cfg(net=TRAINING)))
    recipe = setup.recipe
    assert (recipe.batch_size, recipe.micro_batches, recipe.optimizer, recipe.epochs) == (
        4,
        2,
        "sgd",
        10,
    )
    rates = [step.lr for step in Plan(recipe, 8).steps(20)]
    assert rates == pytest.approx(
        [0.1 * (t / 4) ** 4 for t in (1, 2, 3)] + [0.05] * 6 + [0.005] * 11
    )
    trainer = Trainer(setup.open(World()), recipe, World())
    before = [parameter.detach().clone() for parameter in trainer.parameters]
    for _ in range(2):  # without gradients, so that only decay acts
        trainer.optimizer.step(1.0, torch.tensor(1.0), skips=torch.tensor(False))
    kept = (1 - 0.002) ** 2 - 0.8 * 0.002
    torch.testing.assert_close(trainer.parameters, [p * kept if p.ndim > 1 else p for p in before])


@pytest.mark.parametrize(
    ("net", "options", "said"),
    [
        (TRAINING, {"optimizer": "adam"}, "Recipe: the cfg's\n  adam at 0.1"),
        (TRAINING, {"epochs": 2}, "fine-tuning, because the cfg's 20 steps would be 10 epochs"),
        (TRAINING, {"epochs": 2, "recipe": "cfg"}, "Recipe: the cfg's"),
        ("batch=64\nmax_batches=500000", {}, "fine-tuning, because the cfg's 500,000 steps"),
        ("batch=1\nmax_batches=20", {}, "set up for inference (batch=1)"),
    ],
)
def test_the_command_says_which_recipe_it_uses(data, tmp_path, capsys, net, options, said):
    cfg = write(tmp_path / "t.cfg", tiny_cfg(net=net))
    abreast.train(
        "detector", data, cfg=cfg, out=tmp_path / "run", max_steps=1, eval="none", **options
    )
    assert said in capsys.readouterr().err


def test_what_comes_from_the_cfg_is_named_as_its_own(data, tmp_path, capsys):
    text = tiny_cfg(net=TRAINING).replace("classes=2", "classes=1").replace("=14", "=12")
    cfg = write(tmp_path / "t.cfg", text)
    abreast.train("detector", data, cfg=cfg, out=tmp_path / "run", max_steps=1, eval="none")
    said = capsys.readouterr().err
    assert "the cfg's burn_in=4" in said
    assert "the data's classes=2, not the cfg's 1" in said
    assert "resized" not in said


def test_without_a_cfg_anchors_are_fitted_and_data_can_be_two_folders(data, tmp_path):
    folders = {"images": data / "JPEGImages", "annotations": data / "Annotations"}
    run = abreast.train("detector", out=tmp_path / "run", image_size="96x64", epochs=12, **folders)
    [line, _] = [
        text for text in run.config["recipe"]["network"].split("\n") if text.startswith("anchors")
    ]
    anchors = np.array(line.partition("=")[2].split(","), int)
    assert 20 <= anchors.min() < anchors.max() < 40  # the rectangles' sides
    assert run.evaluate(split="train")["score"] > 0.3


def test_real_weights_fine_tune_on_bccd(real_data, tmp_path, capsys):
    folder = real_data("darknet")
    files = {
        "cfg": folder / "cfg/yolo-fastest-1.1.cfg",
        "weights": folder / "yolo-fastest-1.1.weights",
    }
    run = abreast.train("detector", real_data("bccd"), out=tmp_path / "run", epochs=2, **files)
    assert "Heads resized from 80 to 3 classes" in capsys.readouterr().err
    assert run.summary["test"] > 0.7
