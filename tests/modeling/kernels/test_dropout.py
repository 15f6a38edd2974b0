import pytest
import torch

from mcreason.modeling.kernels.cpu_attention import cpu_attention
from mcreason.modeling.kernels.dropout import dropout, keep_mask
from mcreason.modeling.kernels.relative import Distances, Positions
from mcreason.modeling.kernels.sdpa_attention import sdpa_attention
from mcreason.modeling.kernels.sequences import PackedSequences

CPU = torch.device("cpu")


@pytest.mark.parametrize("p", [0.01, 0.1, 0.5, 0.9])
def test_rate_scale_and_gradient(p):
    torch.manual_seed(0)
    x = torch.ones(999, 1001, requires_grad=True)
    y = dropout(x, torch.nn.Dropout(p))
    assert (y == 0).float().mean().item() == pytest.approx(p, abs=4 * (p * (1 - p) / x.numel()) ** 0.5)
    assert y.unique().tolist() == pytest.approx([0, 1 / (1 - p)])
    y.sum().backward()
    assert torch.equal(x.grad, y)


def test_nothing_is_dropped_in_evaluation():
    x = torch.randn(100)
    assert torch.equal(dropout(x, torch.nn.Dropout(0.5).eval()), x)


def test_elements_of_one_draw_and_successive_masks_are_uncorrelated():
    torch.manual_seed(0)
    masks = torch.cat([keep_mask(torch.Size([100_000, 4]), 0.1) for _ in range(2)], dim=1)
    torch.testing.assert_close(masks.T.float().corrcoef(), torch.eye(8), atol=0.015, rtol=0)


@pytest.mark.parametrize("attend", [cpu_attention, sdpa_attention])
@pytest.mark.parametrize("owners", [None, torch.zeros(64, dtype=torch.long)])
def test_attention_weights_are_dropped_at_the_rate_and_rescaled(attend, owners):
    torch.manual_seed(0)
    n, heads, p = 64, 16, 0.25
    zeros = torch.zeros(n, heads, n)
    identity = torch.eye(n)[:, None].expand(n, heads, n)  # as values, it makes the weights the output
    weights = attend(zeros, zeros, identity, None, PackedSequences([n], CPU, owners=owners), 1.0, p)
    assert (weights == 0).float().mean().item() == pytest.approx(p, abs=0.01)
    assert weights.unique().tolist() == pytest.approx([0, 1 / n / (1 - p)])


@pytest.mark.parametrize("relative", [False, True])
@pytest.mark.parametrize("shared", [False, True])
def test_attention_gradients_with_dropout_match_finite_differences(relative, shared):
    torch.manual_seed(0)
    marks = torch.tensor([[1, 2, 0, 0, 0, 1, 0, 5], [0, 0, 1, 2, 0, 0, 1, 1]]) if shared else ()
    packing = PackedSequences([4, 1, 3], CPU, *marks)
    rows = Distances(torch.zeros(6, 1), packing.width).rows
    shapes = [(8, 2, 3)] * 3 + [(6, 2, 3)] * (2 if relative else 0)

    def attend(query, key, value, *tables):
        torch.manual_seed(1)
        return cpu_attention(query, key, value, Positions(*tables, rows) if tables else None, packing, 0.7, 0.3)

    assert torch.autograd.gradcheck(attend, [torch.randn(s, dtype=torch.double, requires_grad=True) for s in shapes])
