"""DGL's multi-GPU examples: node_classification_sage.py and multi_gpu_graph_prediction.py."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from abreast.compat.translation import Translation, device_count, multiplied, ogb_data, run_folder

PLACES = {"mixed": "pinned", "puregpu": "gpu", "benchmark": "host"}
GIN_ROOT = Path("data/OGB")


def sage_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--mode", default="mixed", choices=PLACES, help="where the graph sits")
    parser.add_argument("--gpu", default="0", help="cards, between commas")
    parser.add_argument("--num_epochs", type=int, default=10, help="passes over the data")
    parser.add_argument("--dataset_name", default="ogbn-products", help="an OGB data set")
    parser.add_argument("--dataset_dir", type=Path, default="dataset", help="the ogb root")
    parser.add_argument("--num_workers", type=int, default=0, help="has no effect")


def sage(given: Namespace) -> Translation:
    found, devices = Translation(), given.devices or f"cuda:{given.gpu}"
    found.add(
        *("train", "nodes", ogb_data(given.dataset_dir, given.dataset_name, found)),
        out=run_folder(given, "dgl-sage"),
        epochs=given.num_epochs,
        batch_size=multiplied(1024, devices, found),
        weight_decay=5e-4,
        directed=given.dataset_name == "ogbn-papers100M",  # which alone gets no reverse edges
        devices=devices,
        data_on=PLACES[given.mode],
        max_steps=given.max_steps,
    )
    found.differences += [
        "The model with the best validation score is tested, not the last.",
        "Every node counts once in a score, and up to a million nodes validation is exact too.",
    ]
    if given.dataset_name == "ogbn-arxiv":
        found.differences.append(
            "No self-loops are added: GraphSAGE has a term for the node itself."
        )
    if given.num_workers:
        found.differences.append(
            "--num_workers has no effect: threads sample, and --threads sets how many."
        )
    return found


def gin_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--dataset", default="ogbg-molhiv", help=f"an OGB data set, in {GIN_ROOT}")


def gin(given: Namespace) -> Translation:
    found, devices = Translation(), given.devices or "auto"
    found.add(
        *("train", "graphs", ogb_data(GIN_ROOT, given.dataset, found)),
        out=run_folder(given, "dgl-gin"),
        epochs=50,
        batch_size=multiplied(256, devices, found),
        micro_batches=device_count(devices),
        devices=devices,
        max_steps=given.max_steps,
    )
    found.differences += [
        "One micro-batch for each GPU reproduces the per-GPU batch norm.",
        "The model is OGB's. DGL's keeps the ReLU after the last layer.",
        "DGL's also feeds the virtual node a layer's output, and OGB's its input.",
        "The model with the best validation score is tested, once, on all devices.",
    ]
    return found
