import pytest

from abreast import InputError
from abreast.options import collect
from abreast.tasks.nodes.recipe import NodeRecipe


def from_config(tmp_path, text, encoding="utf-8", **keywords):
    (tmp_path / "c.toml").write_text(text, encoding=encoding)
    return collect([NodeRecipe], keywords, tmp_path / "c.toml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_flags_override_the_config_file(tmp_path, encoding):
    text = 'lr = 1\r\nweight-decay = 5e-4\r\nfanout = [5, 3]\r\nmodel = "GAT"\r\nlayers = 4\r\n'
    given = from_config(tmp_path, text, encoding, layers=2, lr=None)
    assert given == {"lr": 1, "weight_decay": 5e-4, "fanout": (5, 3), "model": "gat", "layers": 2}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "lr = 0.1\n\nhiden = 3",
            r'c.toml, line 3: unknown option "hiden".\nDid you mean "hidden"',
        ),
        ("lr = 'fast'", r"c.toml, line 1: --lr must be a number, not 'fast'"),
        ("layers = true", "--layers must be a whole number"),
        ("[train]\nlr = 1", r"line 1: options don't go in sections"),
        ("batch-size = 1\nbatch_size = 2", "line 2: --batch-size is set twice"),
        ("model = gat", r"c.toml: .*line 1"),
    ],
)
def test_a_bad_config_file_is_refused_with_its_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        from_config(tmp_path, text)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fanout": "10,10"}, "--fanout 10,10 has length 2, but --layers is 3"),
        ({"fanout": "10,0,10"}, "at least 1, or -1"),
        ({"fanout": "ten"}, "--fanout must be whole numbers"),
        ({"dropout": 1}, "--dropout must be below 1"),
        ({"lr": float("nan")}, "--lr must be a number"),
        ({"batch_size": 0}, "--batch-size must be at least 1"),
        ({"model": "gin"}, "--model must be one of sage, gcn, gat"),
        ({"heads": 4}, "--heads has no effect on sage"),
        ({"momentum": 0.9}, "--momentum has no effect on adam"),
        ({"lr_step_epochs": 2}, "no effect on the constant schedule"),
        ({"patience": 2, "eval": "none"}, "--patience needs validation"),
    ],
)
def test_an_impossible_recipe_names_its_flag(options, message):
    with pytest.raises(InputError, match=message):
        NodeRecipe(**options)


def test_the_fanout_follows_the_layers():
    assert NodeRecipe().fanout == (10, 10, 10)
    assert NodeRecipe(layers=2, fanout="-1").fanout == (-1, -1)
