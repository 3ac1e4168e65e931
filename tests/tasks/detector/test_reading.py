import os

import cv2
import numpy as np
import pytest
from PIL import Image

from abreast import InputError
from abreast.tasks.detector.media import ImageFiles
from tests.pictures import HEIGHT, WIDTH, image_store, picture, save_voc, voc_object, voc_xml, write

BOX = ("red", 11, 21, 40, 50)
PIXELS = picture(0)[0]
RAMP = np.arange(HEIGHT * WIDTH).reshape(HEIGHT, WIDTH).astype(np.uint8)


def first_image(store):
    """The boxes of `train00` in pixels from 0, and its pixels."""
    index = [name[:7] for name in store.text("paths", slice(0, 99))].index("train00")
    boxes = store.array("boxes")[slice(*store.array("box_offsets")[index : index + 2])]
    return boxes * np.tile(store.array("sizes")[index], 2), ImageFiles(store).read(index)


def test_bccd_is_read_whole_with_a_warning(real_data):
    facts = image_store(real_data("bccd")).facts
    assert (facts["images"], facts["boxes"], facts["classes"]) == (
        364,
        4888,
        ["Platelets", "RBC", "WBC"],
    )
    assert [split["size"] for split in facts["splits"].values()] == [205, 87, 72]
    [warning] = facts["notes"]
    assert all(word in warning for word in ("zero area", "00338", "00343"))


@pytest.mark.parametrize(
    ("xml", "expected"),
    [
        (
            voc_xml([(*BOX, voc_object("hand", 1, 2, 3, 4).replace("object", "part"))]),
            [10, 20, 40, 50],
        ),
        (voc_xml([("red", 11.5, " 21.25\n", 40.5, 50)]), [10.5, 20.25, 40.5, 50]),
        (
            voc_xml([BOX], size=(0, 0), extra="<filename>train00</filename><path>C:\\x.jpg</path>"),
            [10, 20, 40, 50],
        ),
        (voc_xml([BOX], size=None, extra="<filename>train01.png</filename>"), [10, 20, 40, 50]),
        (
            voc_xml([BOX]).replace(
                "<ymin>21</ymin><xmax>40</xmax>", "<xmax>97</xmax><ymin>21</ymin>"
            ),
            [10, 20, 96, 50],
        ),
        (voc_xml([("red", 0, 0, 40, 50)]), [0, 0, 40, 50]),
        (voc_xml([BOX], size=(2 * WIDTH, 2 * HEIGHT)), [5, 10, 20, 25]),
        (voc_xml([]), []),
        (voc_xml([BOX]).encode("utf-16"), [10, 20, 40, 50]),
        (
            ("\n<?xml version='1.0'?>" + voc_xml([BOX], extra="<folder>é</folder>")).encode(
                "cp1252"
            ),
            [10, 20, 40, 50],
        ),
    ],
    ids=[
        "part",
        "floats",
        "labelImg",
        "stale name",
        "Roboflow",
        "from 0",
        "resized",
        "empty",
        "UTF-16",
        "cp1252",
    ],
)
def test_each_tools_quirks_read_correctly(tmp_path, xml, expected):
    write(save_voc(tmp_path) / "Annotations/train00.xml", xml)
    boxes, pixels = first_image(image_store(tmp_path))
    assert boxes.flatten().tolist() == pytest.approx(expected)
    assert np.array_equal(pixels, PIXELS)


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (PIXELS[..., 0], PIXELS[..., [0, 0, 0]]),
        (PIXELS[..., 0].astype(np.uint16) * 257, PIXELS[..., [0, 0, 0]]),
        (PIXELS[..., [0, 1, 2, 0]], PIXELS),
    ],
    ids=["grey", "16-bit grey", "alpha"],
)
def test_other_kinds_of_pixel_become_rgb(tmp_path, stored, expected):
    write(save_voc(tmp_path) / "JPEGImages/train00.png", stored)
    assert np.array_equal(first_image(image_store(tmp_path))[1], expected)


@pytest.mark.parametrize("annotated_upright", [True, False])
def test_an_exif_rotated_image_is_read_as_it_was_annotated(tmp_path, annotated_upright):
    sideways, exif = np.rot90(PIXELS), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(sideways).save(save_voc(tmp_path) / "JPEGImages/train00.png", exif=exif)
    size = (WIDTH, HEIGHT) if annotated_upright else (HEIGHT, WIDTH)
    write(tmp_path / "Annotations/train00.xml", voc_xml([BOX], size))
    boxes, pixels = first_image(image_store(tmp_path))
    assert np.array_equal(pixels, PIXELS if annotated_upright else sideways)
    assert boxes[0].tolist() == pytest.approx([10, 20, 40, 50])


def test_two_folders_get_a_seeded_split_and_a_filename_can_find_the_image(tmp_path):
    for seed in range(20):
        pixels, objects = picture(seed)
        write(tmp_path / f"shots/{seed}.png", pixels)
        write(
            tmp_path / f"xml/a{seed}.xml",
            voc_xml(objects, extra=f"<filename>{seed}.jpg</filename>"),
        )
    names = write(tmp_path / "names.txt", "red\r\n\r\nblue\r\n----\r\nold")
    store = image_store(tmp_path / "shots", annotations=str(tmp_path / "xml"), names=str(names))
    sizes = [split["size"] for split in store.facts["splits"].values()]
    assert (sum(sizes), min(sizes) > 0) == (20, True)
    assert store.facts["classes"] == ["red", "blue"]


@pytest.mark.parametrize(
    "pattern", ["{kind}/{split}/{name}", "{split}/{kind}/{name}", "obj/{split}_{name}"]
)
def test_yolo_labels_give_the_boxes_of_their_xml(tmp_path, pattern):
    root = tmp_path / "yolo"
    write(root / "obj.names", "blue\nred\n")
    for split, seeds in {"test": range(10, 13), "train": range(8), "val": range(8, 10)}.items():
        stems = [
            {k: pattern.format(kind=k, split=split, name=f"{s:02}") for k in ("images", "labels")}
            for s in seeds
        ]
        for stem, (pixels, objects) in zip(stems, map(picture, seeds), strict=True):
            rows = [
                f"{int(n == 'red')} {(a - 1 + c) / 192} {(b - 1 + d) / 128} "
                f"{(c - a + 1) / 96} {(d - b + 1) / 64}\n"
                for n, a, b, c, d in objects
            ]
            write(root / f"{stem['images']}.png", pixels)
            write(root / f"{stem['labels']}.txt", "".join(rows))
        if pattern.startswith("obj"):
            write(root / f"{split}.txt", "".join(f"data/{stem['images']}.png\n" for stem in stems))
    found, expected = image_store(root), image_store(save_voc(tmp_path / "voc"))
    for name in ("boxes", "box_classes", "train", "valid", "test"):
        np.testing.assert_allclose(found.array(name), expected.array(name), atol=1e-12)


def test_one_pass_lists_every_problem_and_skipping_goes_on(tmp_path):
    root = save_voc(tmp_path, train=range(10))
    entity = '<!DOCTYPE a [<!ENTITY e "red">]>' + voc_xml([("&e;", 1, 1, 9, 9)])
    spoilt = {
        "Annotations/train00.xml": (
            voc_xml([("red", 40, 21, 11, 50)]),
            "object 1 has its corners swapped",
        ),
        "Annotations/train01.xml": (
            voc_xml([BOX, ("green", 1, 1, 9, 9)]),
            'object 2 has the unknown class "green"',
        ),
        "Annotations/train02.xml": (
            "<annotation><object>",
            "isn't valid XML (no element found: line 1",
        ),
        "Annotations/train03.xml": (entity, "declares XML entities"),
        "Annotations/train04.xml": (
            voc_xml([("red", 1, "x", 9, 9)]),
            "object 1 has no number for ymin",
        ),
        "Annotations/train05.xml": (voc_xml([("red", 200, 1, 300, 9)]), "object 1 lies outside"),
        "JPEGImages/train06.png": (b"text", "isn't a JPEG"),
        "JPEGImages/train07.png": (
            (root / "JPEGImages/train07.png").read_bytes()[:900],
            "can't be read",
        ),
    }
    for name, (content, _) in spoilt.items():
        write(root / name, content)
    (root / "JPEGImages/train08.png").unlink()
    names = str(write(root / "names", "blue\nred"))
    with pytest.raises(InputError, match="has 9 problems") as refusal:
        image_store(root, names=names)
    facts = image_store(root, names=names, on_bad_rows="skip").facts
    for text in (str(refusal.value), "\n".join(facts["notes"])):
        assert "train08.xml: its image is missing" in text
        assert [name for name, (_, cause) in spoilt.items() if f"{name}: {cause}" not in text] == []
    assert facts["splits"]["train"]["size"] == 1


def test_a_truncated_jpeg_and_a_bad_list_are_problems(tmp_path):
    jpeg = write(save_voc(tmp_path) / "JPEGImages/train00.jpg", PIXELS)
    jpeg.with_suffix(".png").unlink()
    jpeg.write_bytes(jpeg.read_bytes()[:-300])
    write(tmp_path / "ImageSets/Main/test.txt", "test10\nghost\ntrain01\n")
    with pytest.raises(
        InputError, match=r"(?s)line 2: \"ghost\".*line 3: .* train split already.*truncated"
    ):
        image_store(tmp_path)


@pytest.mark.parametrize(
    ("xml", "said"),
    [
        (voc_xml([("red", 0.1, 0.3, 0.4, 1)]), "has fractions of the image"),
        (voc_xml([BOX]).replace("object>", "item>"), "has a <bndbox> in <item>"),
        (voc_xml([(*BOX, voc_object(*BOX)[24:-9])]), "object 1 has more than one <bndbox>"),
        (None, "has 16,000,001 bytes, but an annotation may have at most 16 MB"),
    ],
    ids=["fractions", "no object", "two boxes", "too large"],
)
def test_xml_that_would_be_misread_is_a_problem(tmp_path, xml, said):
    write(save_voc(tmp_path) / "Annotations/train00.xml", xml or voc_xml([]).ljust(16_000_001))
    with pytest.raises(InputError, match=f"train00.xml: {said}"):
        image_store(tmp_path)
    assert image_store(tmp_path, on_bad_rows="skip").facts["images"] == 12


def test_objects_inside_another_element_are_read(tmp_path):
    xml = voc_xml([], extra=f"<objects>{voc_object(*BOX)}</objects>")
    write(save_voc(tmp_path) / "Annotations/train00.xml", xml)
    assert first_image(image_store(tmp_path))[0].tolist() == [pytest.approx([10, 20, 40, 50])]


@pytest.mark.parametrize(
    ("suffix", "stored"),
    [
        ("tif", RAMP.astype(np.uint16) * 16),
        ("tif", RAMP.astype(np.float32) / 255),
        ("tif", RAMP.astype(np.float32)),
        ("tif", RAMP.astype(np.float32) * 9 - 1000),
        ("tif", PIXELS.astype(np.uint16) * 16),
        ("png", PIXELS.astype(np.uint16) * 4),
    ],
    ids=["12 bits", "floats to 1", "floats to 255", "signed", "12-bit RGB", "10-bit RGB"],
)
def test_deep_images_keep_their_brightness(tmp_path, suffix, stored):
    (save_voc(tmp_path) / "JPEGImages/train00.png").unlink()
    is_grey = stored.ndim == 2
    cv2.imwrite(tmp_path / f"JPEGImages/train00.{suffix}", stored if is_grey else stored[..., ::-1])
    store = image_store(tmp_path)
    assert np.array_equal(first_image(store)[1], np.dstack([RAMP] * 3) if is_grey else PIXELS)
    assert "more than 8 bits" in store.facts["notes"][0]


def test_an_image_whose_name_is_not_utf8_is_a_problem(tmp_path):
    name = os.fsdecode(b"caf\xe9")
    write(save_voc(tmp_path) / f"JPEGImages/{name}.png", PIXELS)
    write(tmp_path / f"Annotations/{name}.xml", voc_xml([BOX]))
    (tmp_path / "ImageSets/Main/train.txt").unlink()
    with pytest.raises(InputError, match=r"caf\\xe9.png: its name isn't UTF-8"):
        image_store(tmp_path)
    assert image_store(tmp_path, on_bad_rows="skip").facts["images"] == 13


@pytest.mark.parametrize("text", ["classes = 2\nnames = obj.names", "nc: 2\nnames: [a, b]"])
def test_a_file_of_settings_is_not_taken_for_names(tmp_path, text):
    with pytest.raises(InputError, match="has settings such as"):
        image_store(save_voc(tmp_path), names=str(write(tmp_path / "obj.data", text)))
