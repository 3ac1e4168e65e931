import pytest
import torch

from abreast import InputError, RunError
from abreast.engine.devices import parse_devices, working_on
from abreast.engine.transfer import moved
from abreast.nn.block import Block


@pytest.mark.parametrize(
    ("text", "gpus", "expected"),
    [
        ("auto", 0, "cpu"),
        ("auto", 2, "cuda:0 cuda:1"),
        ("3", 0, "cpu cpu cpu"),
        ("2", 4, "cuda:0 cuda:1"),
        ("cpu:2", 4, "cpu cpu"),
        ("cpu", 4, "cpu"),
        ("cuda:0,2", 4, "cuda:0 cuda:2"),
        ("cuda:3, cuda:1", 4, "cuda:3 cuda:1"),
    ],
)
def test_devices_are_understood(text, gpus, expected):
    assert " ".join(map(str, parse_devices(text, gpus))) == expected


@pytest.mark.parametrize(
    ("text", "gpus", "message"),
    [
        ("3", 2, "needs cuda:2, but .* sees 2 GPUs"),
        ("cuda:0", 0, "sees no GPU here.\nPass --devices cpu:1"),
        ("cuda:1,1", 2, "names a GPU twice"),
        ("0", 0, "isn't understood"),
        ("0,1", 2, "such as cuda:0,2"),
    ],
)
def test_impossible_devices_are_refused(text, gpus, message):
    with pytest.raises(InputError, match=message):
        parse_devices(text, gpus)


def test_every_tensor_of_a_batch_is_moved():
    tensor = torch.zeros(1)
    [(first, block)], key = moved(
        ([(tensor, Block(tensor, tensor, tensor))], 7), torch.device("meta")
    )
    assert all(t.is_meta for t in (first, block.offsets, block.sources, block.weights))
    assert key == 7


def test_running_out_of_memory_names_the_options_that_help():
    with pytest.raises(RunError, match="--micro-batches"), working_on(torch.device("cpu"), 1):
        torch.empty(2**60, dtype=torch.uint8)
