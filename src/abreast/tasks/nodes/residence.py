"""Where a graph sits while a GPU trains on it. That changes the speed, never the result."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from abreast import kernels, keys
from abreast.engine.shared_memory import CannotPin
from abreast.engine.site import Site
from abreast.errors import InputError, gigabytes
from abreast.kernels.row_cache import RowCache
from abreast.tasks.nodes.graph import Graph
from abreast.tasks.nodes.recipe import NodeRecipe

SHARE_OF_RAM_TO_PIN = 0.8
FIXED_STEP_BYTES = 2**30  # libraries' workspaces, the allocator's waste, and exact inference
TENSORS_PER_LAYER, BATCHES_ON_DEVICE = 8, 4
BATCHES_COUNTED = 50


@dataclass(frozen=True)
class Needs:
    """In bytes."""

    index: int  # a few numbers for each node, which are on the GPU unless the host samples
    bulk: int  # neighbours and features
    step: int  # an estimate of what training itself takes on the GPU


@dataclass(frozen=True)
class Room:
    gpu: int  # bytes free on the fullest card
    host: int
    reads_pinned: bool


def needs_of(graph: Graph, recipe: NodeRecipe) -> Needs:
    rows, values = [math.ceil(recipe.batch_size / recipe.micro_batches)], 0
    # A neighbour is more often a hub than an average node is.
    usual_degree = 4 * math.ceil(len(graph.neighbors) / len(graph))
    for fanout in recipe.hops:
        taken = fanout if fanout > 0 else usual_degree
        values += min(rows[-1], len(graph)) * recipe.hidden * recipe.heads * TENSORS_PER_LAYER
        rows.append(rows[-1] * (1 + taken))
    inputs = min(rows[-1], len(graph)) * graph.features.shape[1] * recipe.micro_batches
    # LABOR ranks all of a hop's candidates, in a few arrays of int64.
    candidates = min(len(graph.neighbors), rows[-2] * usual_degree) * graph.shares_neighbors
    return Needs(
        index=graph.offsets.nbytes + graph.degrees.nbytes,
        bulk=graph.neighbors.nbytes + graph.features.nbytes,
        step=FIXED_STEP_BYTES
        + (values + inputs * BATCHES_ON_DEVICE) * graph.dtype.itemsize
        + 48 * candidates,
    )


def choose(wanted: str, needs: Needs, room: Room) -> tuple[str, str]:
    """`gpu`, `pinned` or `host`, and why."""
    size, free, ram = map(gigabytes, (needs.index + needs.bulk, room.gpu, room.host))
    if wanted == "gpu" and needs.index + needs.bulk > room.gpu:
        raise InputError(
            f"--data-on gpu: the graph takes {size}, but the GPU has {free} free.\n"
            "Pass --data-on pinned or auto, or raise --memory-fraction."
        )
    if wanted in ("gpu", "host"):
        return wanted, "as asked"
    sizes = f"its {size} and about {gigabytes(needs.step)} for a step"
    if wanted == "auto" and needs.index + needs.bulk + needs.step <= room.gpu:
        return "gpu", f"{sizes} fit in the GPU's {free} free"
    why = "as asked" if wanted == "pinned" else f"{sizes} exceed the GPU's {free} free"
    if not room.reads_pinned:
        obstacle = "only Triton's kernels can read pinned memory"
    elif needs.bulk > SHARE_OF_RAM_TO_PIN * room.host:
        obstacle = f"{size} is too much to pin in {ram} of free RAM"
    elif needs.index + needs.step * (wanted == "auto") > room.gpu:
        obstacle = "the GPU has no room to sample"
    else:
        return "pinned", why
    return "host", obstacle if wanted == "pinned" else f"{why}, and {obstacle}"


def settled(mapped: Graph, recipe: NodeRecipe, seeds: Tensor, site: Site) -> Graph:
    """The graph where `--data-on` puts it. `seeds` are the nodes that batches will start from."""
    if not site.has_gpu():
        return mapped
    needs = needs_of(mapped, recipe)
    room = Room(site.free_on_device(), site.free_on_host(), site.reads_pinned())
    place, why = choose(site.data_on, needs, room)
    try:
        graph = mapped if place == "host" else _placed(mapped, place, site)
    except CannotPin as error:
        graph, place, why = mapped, "host", f"pinning failed ({error})"
    site.progress.note(f"Data on {place}: {why}")
    if place != "pinned":
        return graph
    spare = room.gpu - needs.index - needs.step - 4 * len(graph)
    count = min(len(graph), spare // graph.features[0].nbytes)
    if count <= 0:
        return graph
    cache, hit_rate = most_read_rows(graph, recipe, seeds, count)
    site.progress.note(
        f"Caching {count:,} of {len(graph):,} rows on the GPU, which serve {hit_rate:.0%} of reads"
    )
    return replace(graph, cache=cache)


def _placed(mapped: Graph, place: str, site: Site) -> Graph:
    bulk = site.pinned if place == "pinned" else lambda tensor: tensor.to(site.device)
    return replace(
        mapped,
        features=bulk(mapped.features),
        neighbors=bulk(mapped.neighbors),
        offsets=mapped.offsets.to(site.device),
        degrees=mapped.degrees.to(site.device),
        place=place,
    )


def most_read_rows(
    graph: Graph, recipe: NodeRecipe, seeds: Tensor, count: int
) -> tuple[RowCache, float]:
    """The rows that trial batches read most, then those of the highest degree; and the share of
    one more batch's reads that they serve.
    """

    def rows_read(trial: int) -> Tensor:
        key = keys.derive(recipe.seed, "cache", trial)
        drawn = torch.randint(
            len(seeds), (recipe.batch_size,), generator=torch.Generator().manual_seed(key)
        )
        return graph.rows_read(seeds[drawn].unique(), recipe.hops, key)

    scores = graph.degrees / (graph.degrees.max() + 1.0)
    for trial in range(BATCHES_COUNTED):
        scores[rows_read(trial)] += 1
    ids = scores.topk(count, sorted=False).indices
    del scores  # the rows need the room
    slots = torch.full_like(graph.degrees, -1)
    slots[ids] = torch.arange(count, dtype=slots.dtype, device=slots.device)
    hit_rate = (slots[rows_read(BATCHES_COUNTED)] >= 0).float().mean().item()
    return RowCache(kernels.gather(graph.features, ids), slots), hit_rate
