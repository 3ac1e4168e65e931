import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import abreast
from abreast import InputError
from abreast.tasks.detector.darknet.cfg import Cfg
from abreast.tasks.detector.darknet.network import Network, outline
from abreast.tasks.detector.darknet.weights import write_weights
from tests.pictures import HEADS, tiny_cfg, write

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=60)
SPELLINGS = {
    "net": ["net", "network"],
    "convolutional": ["convolutional", "conv"],
    "maxpool": ["maxpool", "max"],
    "route": ["route"],
    "yolo": ["yolo"],
}
NUMBERS = st.integers(-9999, 9999) | st.floats(allow_nan=False, allow_infinity=False)
VALUES = st.dictionaries(
    st.sampled_from(["width", "height", "size", "layers", "anchors", "scale_x_y", "beta1"]),
    st.lists(NUMBERS, min_size=1, max_size=3),
    max_size=3,
)
LAYERS = st.lists(st.tuples(st.sampled_from(list(SPELLINGS)[1:]), VALUES), max_size=3)
PIECES = ["", "\n", "\r", "\0", "[", "]", "=", ",", "#", "-", ".", "0", "nan", "1e99", "9" * 12]
PIECES += ["[net]\n", "[yolo]\n", "[route]\nlayers=-1,", "\nmask=", "\ngroups=", "\npadding="]


def read_back(content):
    with tempfile.TemporaryDirectory() as folder:
        return Cfg.read(write(Path(folder, "t.cfg"), content))


def contents(cfg):
    return [(s.kind, {key: s.numbers(key) for key in s.values}) for s in [cfg.net, *cfg.layers]]


def styled(sections, random):
    """The text of these sections, as one of many editors and people might write it."""

    def line(*words):
        case = random.choice([str.lower, str.upper, str.title])
        spaced = "".join(random.choice(["", " ", "\t", "  "]) + word for word in [*words, ""])
        comment = random.choice(["", "# size=1", "; [yolo]", "#é"])
        return [*random.choice([[], [""], ["#[net]"], [" ; width=2"]]), case(spaced) + comment]

    lines = []
    for kind, values in sections:
        lines += line("[", random.choice(SPELLINGS[kind]), "]")
        for key, numbers in values.items():
            words = [word for number in numbers for word in (repr(number), ",")]
            lines += line(key, "=", *words[: random.choice([-1, None])])
    end = random.choice(["\n", "\r\n", "\r"])
    text = end.join(lines) + random.choice(["", end])
    return text.encode(random.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))


@SEEDED
@given(VALUES, LAYERS, st.randoms(use_true_random=True))
def test_a_cfg_in_any_style_gives_its_values_and_survives_being_written(net, layers, random):
    cfg = read_back(styled([("net", net), *layers], random))
    assert contents(cfg) == contents(read_back(cfg.text)) == [("net", net), *layers]
    resized = net | {"width": [96], "height": [64]}
    assert contents(read_back(cfg.with_size(96, 64).text)) == [("net", resized), *layers]


@settings(SEEDED, max_examples=150)
@given(
    st.sampled_from(list(HEADS)),
    st.lists(st.sampled_from(PIECES) | st.text(max_size=3), min_size=1, max_size=3),
    st.randoms(use_true_random=True),
)
def test_a_mutated_cfg_is_read_or_refused(head, pieces, random):
    text = tiny_cfg(head)
    for piece in pieces:
        after_signs = [place + 1 for place, letter in enumerate(text) if letter == "="]
        start = random.choice([random.randrange(len(text)), random.choice(after_signs)])
        text = text[:start] + piece + text[start + random.choice([0, 1, 9]) :]
    with suppress(InputError):
        cfg = read_back(text)
        outline(cfg)
        cfg.with_classes(3).with_size(32, 32)


def test_import_says_which_of_its_files_is_wrong(tmp_path):
    cfg, weights = write(tmp_path / "t.cfg", tiny_cfg()), tmp_path / "t.weights"
    write_weights(weights, Network(Cfg.read(cfg)), seen=0)
    edited = tiny_cfg().replace("classes=2", "classes=1").replace("filters=14", "filters=12")
    names, one = write(tmp_path / "two.names", "a\nb"), write(tmp_path / "one.names", "a")
    long = write(tmp_path / "long", "#" * 1_000_001)
    cases = {
        "t.weights: is a weights file, but was given as the cfg": (weights, cfg, names),
        "t.cfg: is a cfg, but was given as the weights": (cfg, cfg, names),
        "one.names: has 1 name, but the model has classes=2": (cfg, weights, one),
        "t.weights: was trained with classes=2, but .*e.cfg has classes=1": (
            write(tmp_path / "e.cfg", edited),
            weights,
            one,
        ),
        "1,000,001 bytes, but a cfg may have at most 1 MB": (long, weights, names),
        "a file of names may have at most 1 MB": (cfg, weights, long),
    }
    for said, (first, second, third) in cases.items():
        with pytest.raises(InputError, match=said):
            abreast.import_darknet(first, second, names=third, out=tmp_path / "run")


@pytest.mark.parametrize("size", ["999999999999", "1e99"])
def test_a_layer_too_large_to_exist_is_refused_with_its_line(size):
    with pytest.raises(InputError, match=r"line 5: this layer would have more than"):
        outline(read_back(tiny_cfg().replace("size=3", f"size={size}")))
