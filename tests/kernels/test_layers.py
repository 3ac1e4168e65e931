import pytest
import torch
from scipy import stats

from abreast.kernels import cpu, reference
from abreast.kernels.activation import Activation
from abreast.kernels.cpu import buffers

DTYPES = [torch.float32, torch.float64]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def dropout(backend, x, row_ids, key, probability, relu):
    return backend.activate(x, Activation(row_ids, relu, probability, key))


def edges(counts, rows):
    offsets = torch.tensor([0, *counts]).cumsum(0)
    return offsets, torch.randint(rows, (int(offsets[-1]),))


def assert_equals_reference(backend, kernel, *arguments):
    """Compare outputs and gradients with those of the reference in float64."""
    trained = [a for a in arguments if torch.is_tensor(a) and a.requires_grad]
    exact = [a.double() if torch.is_tensor(a) and a.is_floating_point() else a for a in arguments]
    found, expected = getattr(backend, kernel)(*arguments), getattr(reference, kernel)(*exact)
    upstream = torch.randn_like(found)
    results = [
        [out.to(found.dtype), *(torch.autograd.grad(out, trained, upstream) if trained else ())]
        for out in (found, expected)
    ]
    tolerance = 1e-12 if found.dtype == torch.float64 else 2e-5
    for ours, theirs in zip(*results, strict=True):
        scale = max([1.0, *theirs.abs().flatten().topk(min(1, theirs.numel())).values.tolist()])
        torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance * scale)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [1, 7, 150])
@pytest.mark.parametrize("counts", [[], [0], [3, 0, 0, 900, 1, 12]], ids=["none", "empty", "hub"])
def test_aggregation_equals_the_reference(backend, dtype, width, counts):
    offsets, sources = edges(counts, 50)
    x = torch.randn(50, width, dtype=dtype, requires_grad=True)
    assert_equals_reference(
        backend, "aggregate", x, offsets, sources, torch.rand(len(sources), dtype=dtype)
    )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("heads", "width"), [(1, 1), (3, 7), (2, 150)])
@pytest.mark.parametrize("counts", [[], [3, 1, 900, 1, 12]], ids=["none", "hub"])
def test_attention_equals_the_reference(backend, dtype, heads, width, counts):
    x = torch.randn(50, width, dtype=dtype, requires_grad=True)
    queries = [(torch.randn(heads, width, dtype=dtype) / 3).requires_grad_() for _ in range(2)]
    assert_equals_reference(backend, "attend", x, *edges(counts, 50), *queries)


def test_attention_survives_scores_that_would_overflow(backend):
    x, query = torch.tensor([[1000.0], [2000.0]]), torch.ones(1, 1)
    assert (
        backend.attend(x, torch.tensor([0, 2]), torch.tensor([0, 1]), query, query).item() == 2000
    )


def test_float32_features_are_summed_in_float64_when_the_model_is(backend):
    x, (offsets, sources) = torch.randn(50, 9), edges([4, 30, 2], 50)
    assert_equals_reference(
        backend, "aggregate", x, offsets, sources, torch.rand(36, dtype=torch.float64)
    )
    queries = [torch.randn(2, 9, dtype=torch.float64, requires_grad=True) for _ in range(2)]
    assert_equals_reference(backend, "attend", x, offsets, sources, *queries)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize(
    ("rows", "width", "probability"), [(0, 4, 0.5), (9, 3, 0.0), (70, 133, 0.3)]
)
def test_dropout_equals_the_reference(backend, dtype, relu, rows, width, probability):
    x = torch.randn(rows, width, dtype=dtype, requires_grad=True)
    row_ids = torch.randint(2**40, (rows,))
    assert_equals_reference(
        backend, "activate", x, Activation(row_ids, relu, probability, 2**62 + 5)
    )


def test_dropout_follows_a_rows_id_and_keeps_the_mean(backend):
    ids = torch.arange(4000)
    out = dropout(backend, torch.ones(4000, 64), ids, 7, 0.25, False)
    assert torch.equal(
        dropout(backend, torch.ones(4000, 64), ids.flip(0), 7, 0.25, False), out.flip(0)
    )
    assert out.unique().tolist() == pytest.approx([0, 4 / 3])
    assert stats.binomtest(int((out == 0).sum()), out.numel(), 0.25).pvalue > 0.001


def test_dropout_masks_are_independent_across_channels_rows_and_keys():
    """Triton's masks are these, bit for bit."""
    first, second = (
        (dropout(cpu, torch.ones(20_000, 64), torch.arange(20_000), key, 0.5, False) > 0).long()
        for key in (7, 8)
    )
    correlations = torch.cat([first[1:], first[:-1], second[1:]], 1).double().T.corrcoef()
    assert (correlations - torch.eye(192)).abs().max() < 5 / 20_000**0.5
    patterns = (first.view(-1, 8) << torch.arange(8)).sum(1)
    assert stats.chisquare(patterns.bincount(minlength=256)).pvalue > 0.001


def test_relu_does_not_hide_nan(backend):
    assert (
        dropout(backend, torch.full((1, 40), torch.nan), torch.tensor([0]), 0, 0.0, True)
        .isnan()
        .all()
    )


@pytest.mark.parametrize("groups", [1, 3])
@pytest.mark.parametrize(
    ("rows", "inputs", "outputs"), [(0, 4, 2), (512, 1, 1), (777, 10, 7), (30_001, 20, 13)]
)
def test_matrix_products_equal_the_reference(backend, groups, rows, inputs, outputs):
    shapes = (rows, groups * inputs), (groups * outputs, inputs), (groups * outputs,)
    assert_equals_reference(
        backend, "linear", *(torch.randn(s, requires_grad=True) for s in shapes), groups
    )


@pytest.mark.parametrize("rows", [777, 20_001])
def test_a_product_with_its_activation_equals_the_two_apart(use_threads, rows):
    use_threads(2)
    # Multiples of 1/8 add exactly, so no rounding decides what ReLU cuts.
    x, weight, bias, upstream = (
        (torch.randint(-8, 9, shape) / 8).requires_grad_()
        for shape in [(rows, 6), (10, 3), (10,), (rows, 10)]
    )
    activation = Activation(torch.arange(rows) * 5, True, 0.5, 7)
    outs = (
        cpu.linear(x, weight, bias, 2, activation),
        reference.activate(reference.linear(x, weight, bias, 2), activation),
    )
    torch.testing.assert_close(
        *([out, *torch.autograd.grad(out, [x, weight, bias], upstream)] for out in outs)
    )


def test_a_buffer_is_reused_only_after_its_last_view_is_gone():
    buffers.release()
    first = buffers.empty(torch.float32, 2000, 1000)
    address, view = first.data_ptr(), first[5:7].numpy()
    del first
    second = buffers.empty(torch.float32, 2000, 1000)
    assert second.data_ptr() != address
    del view
    assert buffers.empty(torch.float32, 2010, 1000).data_ptr() == address


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [1, 7, 300])
@pytest.mark.parametrize("counts", [[], [0], [3, 0, 0, 200, 1, 12]], ids=["none", "lone", "hub"])
def test_message_passing_and_pooling_equal_the_reference(backend, dtype, width, counts):
    def trained(*shape):
        return torch.randn(shape, dtype=dtype, requires_grad=True)

    offsets, sources = edges(counts, max(1, len(counts)))
    kinds, x = torch.randint(5, sources.shape), trained(len(counts), width)
    assert_equals_reference(
        backend, "pass_messages", x, trained(1), trained(6, width), offsets, sources, kinds
    )
    assert_equals_reference(backend, "pool", trained(len(sources), width), offsets)
    assert_equals_reference(backend, "add_to_runs", trained(len(sources), width), x, offsets)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize("rows", [0, 1, 90])
def test_the_passes_of_batch_norm_equal_the_reference(backend, dtype, relu, rows):
    x, gradient = torch.randn(2, rows, 37, dtype=dtype)
    (mean, scale, bias), fit = torch.randn(3, 37, dtype=dtype), torch.randn(2, 37, dtype=dtype)
    activation = Activation(torch.randint(2**40, (rows,)), relu, 0.3, key=9)
    results = []
    for each in (backend, reference):
        out = each.normalize(x, mean, scale, bias, activation)
        g, sums = each.normalize_sums(gradient, out, x, mean, activation)
        to_x = each.normalize_gradient(g, x, mean, scale, fit)
        results.append([each.moments(x), out, sums, to_x])
    tolerance = 1e-12 if dtype == torch.float64 else 2e-5
    torch.testing.assert_close(*results, rtol=tolerance, atol=tolerance)


def test_kernels_share_their_work_without_openmp_too(monkeypatch, use_threads):
    use_threads(3)
    monkeypatch.setattr("abreast.kernels.cpu.threads._openmp", lambda: None)
    x = torch.randn(50, 9, requires_grad=True)
    assert_equals_reference(cpu, "aggregate", x, *edges([4, 30, 2], 50), torch.rand(36))


def test_float16_features_are_read_in_place_and_exactly(backend):
    every = torch.arange(-(2**15), 2**15).short().view(torch.float16).view(-1, 512)
    rows = torch.arange(len(every))
    found = backend.aggregate(every, torch.arange(len(rows) + 1), rows, torch.ones(len(rows)))
    torch.testing.assert_close(found, every.float(), rtol=0, atol=0, equal_nan=True)
    queries = [torch.randn(2, 9, requires_grad=True) for _ in range(2)]
    x = torch.randn(50, 9).half()
    assert_equals_reference(backend, "attend", x, *edges([4, 30, 2], 50), *queries)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
@pytest.mark.parametrize("count", [0, 1, 100])
def test_gathering_gives_the_rows_named(backend, dtype, count):
    x, ids = torch.randn(50, 133).to(dtype), torch.randint(50, (count,))
    assert torch.equal(backend.gather(x, ids, None), x[ids])
