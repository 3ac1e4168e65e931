import json
import shutil

import cv2
import pytest
from safetensors.torch import load_file

import abreast
from abreast import InputError
from abreast.compat import translate
from tests.pictures import picture, save_voc, tiny_cfg, write
from tests.ranks import lines

TRAIN = "--model cfg/net.cfg --train --dataset voc/JPEGImages --annotation voc/Annotations"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "cfg/net.cfg", tiny_cfg("region"))
    write(tmp_path / "labels.txt", "red\nblue\n")
    save_voc(tmp_path / "voc")


@pytest.fixture
def flow(call):
    def run(line):
        status, _, error = call("compat", "flow", *line.split())
        assert status == 0, error
        return error

    return run


@pytest.fixture
def fastest(real_data, tmp_path):
    folder = real_data("darknet")
    write(tmp_path / "sample_img/dog.jpg", (folder / "dog.jpg").read_bytes())
    weights, names = folder / "yolo-fastest-1.1.weights", folder / "coco.names"
    return {"model": folder / "cfg/yolo-fastest-1.1.cfg", "load": weights, "labels": names}


def test_json_and_tfnet_have_darkflows_shape_and_place(flow, fastest, tmp_path):
    line = " ".join(f"--{name} {value}" for name, value in fastest.items()) + " --threshold 0.5"
    flow(line)
    flow(line + " --json")
    assert sorted(p.name for p in (tmp_path / "sample_img/out").iterdir()) == [
        "dog.jpg",
        "dog.json",
    ]
    written = json.loads((tmp_path / "sample_img/out/dog.json").read_text())
    returned = abreast.TFNet(fastest | {"threshold": 0.5}).return_predict(
        cv2.imread("sample_img/dog.jpg")
    )
    assert written == [entry | {"confidence": round(entry["confidence"], 2)} for entry in returned]
    assert list(written[0]) == ["label", "confidence", "topleft", "bottomright"]
    [dog] = [entry for entry in written if entry["label"] == "dog"]
    corners = [dog[corner][axis] for corner in ("topleft", "bottomright") for axis in "xy"]
    assert all(type(corner) is int for corner in corners)
    assert corners == pytest.approx([128, 224, 314, 537], abs=60)


def test_training_runs_on_two_processes_with_real_data(flow, fastest, real_data, tmp_path):
    for part, end in ("JPEGImages", "jpg"), ("Annotations", "xml"):
        (tmp_path / part).mkdir()
        for path in sorted((real_data("bccd") / part).glob(f"*.{end}"))[:12]:
            shutil.copy(path, tmp_path / part)
    write(tmp_path / "labels.txt", "RBC\nWBC\nPlatelets\n")
    line = f"--model {fastest['model']} --load {fastest['load']} --train --dataset JPEGImages"
    flow(f"{line} --annotation Annotations --gpu 0.8 --batch 4 --epoch 1 --devices cpu:2")
    run = abreast.Run("ckpt/yolo-fastest-1.1")
    assert (run.summary["devices"], run.config["recipe"]["optimizer"]) == (2, "rmsprop")


def test_load_takes_the_latest_checkpoint_or_a_step(flow, tmp_path):
    line = f"{TRAIN} --trainer adam --lr 1e-3 --batch 4 --save 8 --epoch 3"
    flow(f"{line} --max-steps 5")
    assert "abreast resume ckpt/net" in flow(f"{line} --load -1")
    assert len(lines(tmp_path / "ckpt/net/steps.jsonl")) == 9
    assert "--step 2" in flow(f"{line} --load 2 --lr 1e-30 --max-steps 1")
    found = load_file(tmp_path / "ckpt/net-2/model.safetensors")["layers.0.weight"]
    saved = load_file(tmp_path / "ckpt/net/checkpoints/step-000000002.safetensors")
    assert found.equal(saved["model.layers.0.weight"])
    detector = abreast.TFNet({"model": "cfg/net.cfg", "load": 4, "threshold": 1e-4})
    assert {entry["label"] for entry in detector.return_predict(picture(0)[0])} <= {"red", "blue"}

    video = cv2.VideoWriter("in.avi", cv2.VideoWriter.fourcc(*"MJPG"), 10, (96, 64))
    for seed in range(3):
        video.write(picture(seed)[0])
    video.release()
    flow("--model cfg/net.cfg --load -1 --demo in.avi --saveVideo")
    assert cv2.VideoCapture("video.avi").get(cv2.CAP_PROP_FRAME_COUNT) == 3
    said = flow("--model cfg/net.cfg --load 4 --savepb --dry-run")
    assert "--format onnx --out built_graph/net.onnx" in said


def test_gpu_is_a_share_of_memory_and_gpuname_a_list():
    [command] = translate(f"flow {TRAIN} --gpu 0.4 --gpuName /gpu:0,/gpu:2".split()).commands
    assert "--devices cuda:0,2 --memory-fraction 0.4" in " ".join(command)
    assert "--devices cpu" in " ".join(translate(f"flow {TRAIN}".split()).commands[0])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--load 750", r"net-750\.meta: is a TensorFlow checkpoint"),
        ("--load -1", "is a TensorFlow checkpoint"),
        ("--load 3", "has no such checkpoint"),
        ("--pbLoad a.pb --metaLoad a.meta", "TensorFlow graph"),
        ("", "the weights would be random"),
        ("--demo camera", "reads no camera"),
        ("--train --trainer ftrl", "Choose among: rmsprop"),
    ],
)
def test_what_cannot_be_honoured_is_explained(tmp_path, line, message):
    write(tmp_path / "ckpt/net-750.meta", "")
    with pytest.raises(InputError, match=message):
        translate(f"flow --model cfg/net.cfg {line}".split())
