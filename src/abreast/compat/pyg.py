"""PyG's ogbn_train_cugraph.py, of which there was one for a single GPU and one for several."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from abreast.compat.translation import Translation, multiplied, ogb_data, run_folder

WITHOUT_EFFECT = {
    "dropout": "the scripts never pass it to their models, so dropout is 0",
    "num_workers": "the script doesn't use it either",
    "tempdir_root": "the script doesn't use it either; our files go to ABREAST_CACHE",
    "warmup_steps": "it only delays the script's timer; steps.jsonl has every step's time",
    "verbose": "the script doesn't use it either",
}


def flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--dataset", default="ogbn-arxiv", help="an OGB data set")
    add("--dataset_dir", type=Path, default="/workspace/data", help="with the next, the ogb root")
    add("--dataset_subdir", default="ogbn-arxiv", help="a folder in that")
    add(
        "--model", type=str.lower, choices=["sage", "gat", "gcn"], help="SAGE; on several GPUs, GCN"
    )
    add("--lr", type=float, help="0.003; on several GPUs, 0.001")
    add("-e", "--epochs", type=int, default=50, help="passes over the data")
    add("-b", "--batch_size", type=int, default=1024, help="for each GPU")
    add("--num_layers", type=int, default=3, help="graph layers")
    add("--hidden_channels", type=int, default=256, help="their width")
    add("--fan_out", type=int, default=10, help="at every hop")
    add("--wd", type=float, default=0.0, help="weight decay")
    add("--num_heads", "--num_gat_conv_heads", type=int, default=1, help="of GAT")
    add("--use_directed_graph", action="store_true", help="add no reverse edges")
    add("--add_self_loop", action="store_true", help="GCN and GAT always do")
    add("--num_devices", type=int, help="-1 is all; it selects the multi-GPU script's defaults")
    for name, kind in (
        ("dropout", float),
        ("num_workers", int),
        ("tempdir_root", str),
        ("warmup_steps", int),
    ):
        add(f"--{name}", type=kind, help="has no effect")
    add("--verbose", action="store_const", const=True, help="has no effect")


def cugraph(given: Namespace) -> Translation:
    is_multi = any(v is not None for v in (given.num_devices, given.warmup_steps, given.verbose))
    count = (given.num_devices or -1) if is_multi else 1
    found, devices = Translation(), given.devices or ("auto" if count < 0 else str(count))
    model, root = (
        given.model or ("gcn" if is_multi else "sage"),
        given.dataset_dir / given.dataset_subdir,
    )
    found.add(
        *("train", "nodes", ogb_data(root, given.dataset, found)),
        out=run_folder(given, "pyg-cugraph"),
        model=model,
        layers=given.num_layers,
        hidden=given.hidden_channels,
        heads=given.num_heads if model == "gat" else None,
        dropout=0,
        fanout=",".join([str(given.fan_out)] * given.num_layers),
        epochs=given.epochs,
        batch_size=multiplied(given.batch_size, devices, found),
        lr=given.lr or (0.001 if is_multi else 0.003),
        weight_decay=given.wd,
        # The ogb package itself adds the reverse edges of products.
        directed=given.use_directed_graph and given.dataset != "ogbn-products",
        eval="sampled",
        devices=devices,
        max_steps=given.max_steps,
    )
    which = (
        "multi-GPU script's"
        if is_multi
        else "single-GPU script's; --num_devices selects the other's"
    )
    notes = {
        f"The defaults are the {which}.": True,
        "Every hop samples all nodes afresh, where PyG samples only new ones.": True,
        "The model with the best validation score is tested, and every node counts once.": True,
        "GCN normalises by the whole graph's degrees, not the sample's.": model == "gcn",
        "--num_heads has no effect without GAT.": model != "gat" and given.num_heads != 1,
        "--add_self_loop has no effect: every model reads a node's own row.": given.add_self_loop,
        "--use_directed_graph has no effect: ogbn-products has both directions anyway.": (
            given.use_directed_graph and given.dataset == "ogbn-products"
        ),
    }
    found.differences += [note for note, applies in notes.items() if applies]
    for name, reason in WITHOUT_EFFECT.items():
        if getattr(given, name) is not None:
            found.differences.append(f"--{name} has no effect: {reason}.")
    return found
