"""Other programs' command lines, translated into ours."""

from abreast.compat import dgl, flow, pyg
from abreast.compat.translation import Translation, parser_for
from abreast.errors import InputError

PROGRAMS = {
    "dgl-sage": (dgl.sage_flags, dgl.sage),
    "dgl-gin": (dgl.gin_flags, dgl.gin),
    "pyg-cugraph": (pyg.flags, pyg.cugraph),
    "flow": (flow.flags, flow.flow),
}


def translate(words: list[str]) -> Translation:
    """`words` are a program's name and its flags."""
    if words[:1] in ([], ["--help"], ["-h"]):
        print(f"Usage: abreast compat {'|'.join(PROGRAMS)} [that program's flags, or --help]")
        raise SystemExit(0 if words else 2)
    if words[0] not in PROGRAMS:
        raise InputError(f"compat doesn't know {words[0]!r}.\nChoose among: {', '.join(PROGRAMS)}.")
    (add_flags, translated), parser = PROGRAMS[words[0]], parser_for(words[0])
    add_flags(parser)
    given = parser.parse_args(words[1:])
    translation = translated(given)
    translation.is_dry = given.dry_run
    return translation
