import pytest

from abreast import InputError
from abreast.tasks.detector.splitting import completed_splits
from tests.pictures import image_store, picture, save_voc, voc_xml, write

PIXELS = picture(0)[0]
BOX = ("red", 11, 21, 40, 50)


def save_yolo(root, labels="labels/{}.txt"):
    """Six images with a box each, of the classes 0, 1, 1, 0, 1, 1."""
    for number in range(6):
        write(root / f"images/{number}.png", PIXELS)
        write(root / labels.format(number), f"{min(number % 3, 1)} .5 .5 .2 .2")
    return root


def notes(store):
    return "\n".join(store.facts["notes"])


def drawn(names, has_boxes=None):
    splits = completed_splits([None] * len(names), names, has_boxes or [True] * len(names), [])
    return {names[index]: split for split, ids in splits.items() for index in ids}


@pytest.mark.parametrize(
    ("file", "trained", "expected"),
    [
        ("obj.names", ("blue", "green", "red"), [2, 0, 0]),
        ("given", ("blue", "green", "red"), [2, 0, 0]),
        (None, ("blue", "green", "red"), [0, 1, 1]),
        ("obj.names", ("0", "1"), [0, 1, 1]),
    ],
    ids=["own names", "--names", "data without names", "model without names"],
)
def test_other_datas_numbers_become_the_models_by_name(tmp_path, file, trained, expected):
    names = write(save_yolo(tmp_path) / (file or "unused"), "red\nblue")
    options = {"names": str(names)} if file == "given" else {}
    store = image_store(tmp_path, classes=trained, scored_split="all", **options)
    assert store.facts["classes"] == list(trained)
    assert store.array("box_classes").tolist() == 2 * expected


def test_a_name_that_the_model_lacks_is_a_problem(tmp_path):
    write(save_yolo(tmp_path) / "obj.names", "red\ncat")
    with pytest.raises(InputError, match=r'(?s)class "cat" \(4 boxes.*are "blue", "red"'):
        image_store(tmp_path, classes=("blue", "red"), scored_split="all")


def test_an_unknown_class_is_one_problem_with_the_known_ones(tmp_path):
    write(save_voc(tmp_path) / "obj.names", "blue\nred")
    for name in ("train00", "train01"):
        write(tmp_path / f"Annotations/{name}.xml", voc_xml([("Red", 1, 1, 9, 9)] * 3))
    said = r'(?s)has 1 problem.*"Red" \(6 boxes in 2 files.*classes are "blue", "red"'
    with pytest.raises(InputError, match=said):
        image_store(tmp_path)
    assert image_store(tmp_path, on_bad_rows="skip").facts["images"] == 11


@pytest.mark.parametrize("file", ["obj.names", "labels.txt", "classes.txt", "images/classes.txt"])
def test_the_usual_files_of_names_are_found_and_named(tmp_path, file):
    names = write(save_yolo(tmp_path, "images/{}.txt") / file, "z\na")
    store = image_store(tmp_path)
    assert store.facts["classes"] == ["z", "a"]
    assert f"Class names: {names}" in notes(store)


def test_files_of_names_that_differ_need_a_choice(tmp_path):
    write(save_yolo(tmp_path) / "coco.names", "person\nbicycle")
    own = write(tmp_path / "obj.names", "red\nblue")
    with pytest.raises(InputError, match=r"coco\.names: has other classes than .*obj\.names"):
        image_store(tmp_path)
    assert image_store(tmp_path, names=str(own)).facts["classes"] == ["red", "blue"]


def test_adding_images_moves_no_other_between_splits():
    names = [f"IMG_{number:04}" for number in range(2000)]
    every = drawn(names)
    assert drawn(names[1::7]).items() <= every.items()
    for split in ("valid", "test"):  # within three standard deviations of a tenth
        assert 160 < list(every.values()).count(split) < 240


def test_three_images_with_boxes_fill_three_splits():
    for start in range(0, 500, 5):
        names = [str(start + number) for number in range(5)]
        splits = drawn(names, [True, True, True, False, False])
        assert {splits[name] for name in names[:3]} == {"train", "valid", "test"}


def test_identical_lists_are_one_problem_and_skipping_loses_no_image(tmp_path):
    lists = save_voc(tmp_path, test=[]) / "ImageSets/Main"
    write(lists / "test.txt", (lists / "train.txt").read_text())
    with pytest.raises(InputError, match=r"(?s)1 problem.*train split already \(7 more like it"):
        image_store(tmp_path)
    store = image_store(tmp_path, on_bad_rows="skip")
    assert store.facts["images"] == 10
    assert "kept in train only" in notes(store)
    assert "Left out" not in notes(store)


def test_a_folder_above_a_voc_folder_has_its_splits(tmp_path):
    save_voc(tmp_path / "VOCdevkit/VOC2007")
    write(tmp_path / "VOCdevkit/VOC2007/SegmentationClass/train00.png", PIXELS)
    for folder in (tmp_path, tmp_path / "VOCdevkit"):
        store = image_store(folder)
        assert [split["size"] for split in store.facts["splits"].values()] == [8, 2, 3]
        assert "VOC2007" in notes(store)
    save_voc(tmp_path / "VOCdevkit/VOC2012")
    with pytest.raises(InputError, match='"VOC2007", "VOC2012"'):
        image_store(tmp_path / "VOCdevkit")


@pytest.mark.parametrize(
    ("names", "said"),
    [
        (("a.xml", "b.xml"), 'dog.png: has more than one annotation: "a.xml", "b.xml"'),
        (("a.xml", "dog.xml"), "a.xml: its <filename> is the image of dog.xml"),
        (("dog.png.xml", "dog.xml"), "dog.png.xml: annotates an image of the same name as"),
    ],
)
def test_two_annotations_of_one_image_are_refused(tmp_path, names, said):
    write(tmp_path / "dog.png", PIXELS)
    for count, name in enumerate(names, 1):
        write(tmp_path / name, voc_xml([BOX] * count, extra="<filename>dog.png</filename>"))
    with pytest.raises(InputError, match=said):
        image_store(tmp_path)


@pytest.mark.parametrize("stray", ["labels/0.xml", "annotations/meta.xml"])
def test_a_stray_xml_file_does_not_hide_txt_labels(tmp_path, stray):
    write(save_yolo(tmp_path) / stray, voc_xml([BOX]))
    store = image_store(tmp_path)
    assert (store.facts["boxes"], store.facts["classes"]) == (6, ["0", "1"])
    assert f"{stray} isn't read" in notes(store)


def test_a_labels_name_may_keep_the_images_suffix(tmp_path):
    assert image_store(save_yolo(tmp_path, "labels/{}.png.txt")).facts["boxes"] == 6
