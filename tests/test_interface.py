"""What is kept for good. A name may be added here, and never removed or changed."""

import inspect
import sys
from pathlib import Path

import pytest
import typer

import abreast
from abreast.cli.commands import app
from abreast.compat import PROGRAMS
from abreast.compat.translation import parser_for
from tests.graphs import awkward_graph


def interface():
    """A line for each public function, method and command, with its parameters or flags."""
    lines = {name: [] for name in abreast.__all__}
    for name in abreast.__all__:
        found = getattr(abreast, name)
        members = {
            f"{name}.{n}": m for n, m in getattr(found, "__dict__", {}).items() if n[0] != "_"
        }
        for each, member in (members | {name: found}).items():
            has_own = callable(member) and not name.endswith("Error")
            lines[each] = list(inspect.signature(member).parameters) if has_own else []
    commands = [("abreast", typer.main.get_command(app))]
    for name, command in commands:
        commands += [(f"{name} {n}", c) for n, c in getattr(command, "commands", {}).items()]
        lines[name] = sorted(flag for p in command.params for flag in p.opts if flag[0] == "-")
    for name, (add_flags, _) in PROGRAMS.items():
        add_flags(parser := parser_for(name))
        lines[f"abreast compat {name}"] = sorted(parser._option_string_actions)
    return [" ".join([f"{name}:", *words]) for name, words in sorted(lines.items())]


def test_the_public_names_and_flags_are_those_on_record():
    assert interface() == Path(__file__).with_name("interface.txt").read_text().splitlines()


@pytest.mark.parametrize(
    ("module", "command", "package"),
    [
        ("rdkit", "train graphs t.csv --out a", "rdkit"),
        ("cv2", "train detector t.csv --out a", "opencv-python-headless"),
        ("tensorboard", "resume run --tensorboard", "tensorboard"),
    ],
)
def test_a_missing_extra_gives_the_command_that_fixes_it(
    call, tmp_path, monkeypatch, module, command, package
):
    monkeypatch.chdir(tmp_path)
    Path("t.csv").write_text("smiles,y\nC,1\n")
    abreast.train("nodes", awkward_graph(), out="run", max_steps=1)
    monkeypatch.setitem(sys.modules, module, None)
    status, _, said = call(*command.split())
    assert (status, said.splitlines()[-1]) == (2, f"Install it with: pip install {package}")
