import warnings

import pytest
import torch
from torch import nn

from tutelage.nn import fold_batch_norm


def norms(module):
    return [name for name, child in module.named_modules() if "BatchNorm" in type(child).__name__]


def trained(module, x):
    """With statistics and scales far from a fresh norm's, under which any fold would pass."""
    for weight in module.parameters():
        nn.init.uniform_(weight, -0.5, 0.5)
    for _ in range(5):
        module(3 * x + 1)
    return module.eval()


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("layer", "norm", "shape"),
    [
        (nn.Linear(4, 6), nn.BatchNorm1d(6), (8, 4)),
        (nn.Linear(4, 6, bias=False), nn.BatchNorm1d(6, affine=False, eps=0.1), (8, 4)),
        (nn.Conv1d(4, 6, 3, bias=False), nn.BatchNorm1d(6), (8, 4, 9)),
        (nn.Conv2d(4, 6, 3, groups=2), nn.BatchNorm2d(6), (8, 4, 5, 5)),
        (nn.Conv3d(4, 6, 2), nn.BatchNorm3d(6), (8, 4, 3, 3, 3)),
        (nn.ConvTranspose2d(4, 6, 3), nn.BatchNorm2d(6), (8, 4, 5, 5)),
    ],
)
def test_folding_keeps_outputs_and_leaves_the_original(layer, norm, shape):
    x = torch.randn(shape)
    module = trained(nn.Sequential(layer, norm, nn.ReLU()), x)
    expected = module(x)
    folded = fold_batch_norm(module)
    assert norms(folded) == [] and norms(module) == ["1"]
    torch.testing.assert_close(folded(x), expected, rtol=0, atol=1e-5)
    assert torch.equal(module(x), expected)


class Tangle(nn.Module):
    def __init__(self):
        super().__init__()
        self.last_norm, self.branch = nn.BatchNorm1d(4), nn.Linear(4, 4)
        self.branch_norm, self.twice = nn.BatchNorm1d(4), nn.Linear(4, 4)
        self.twice_norm, self.last = nn.BatchNorm1d(4), nn.Linear(4, 4)

    def forward(self, x):
        x = self.branch(x)
        x = self.branch_norm(x) + x
        x = self.twice_norm(self.twice(self.twice(x)))
        return self.last_norm(self.last(x))


def test_pairs_follow_the_data_flow_and_unsafe_ones_stay():
    x = torch.randn(8, 4)
    module = trained(Tangle(), x)
    with pytest.warns(UserWarning, match="(branch|twice)_norm is left unfolded"):
        folded = fold_batch_norm(module)
    assert isinstance(folded, Tangle) and norms(folded) == ["branch_norm", "twice_norm"]
    torch.testing.assert_close(folded(x), module(x), rtol=0, atol=1e-5)


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))

    def forward(self, x):
        return self.block(x if len(x) > 1 else -x)


def test_blocks_inside_a_model_that_cannot_be_traced_fold_and_export():
    x = torch.randn(8, 4)
    module = trained(Branching(), x)
    folded = fold_batch_norm(module)
    assert norms(folded) == []
    torch.testing.assert_close(torch.export.export(folded, (x,)).module()(x), module(x), rtol=0, atol=1e-5)


def test_a_norm_without_running_statistics_warns_and_stays():
    module = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4, track_running_stats=False))
    with pytest.warns(UserWarning, match="no running statistics"):
        assert norms(fold_batch_norm(module)) == ["1"]


def test_a_norm_over_another_axis_never_gives_wrong_outputs():
    x = torch.randn(8, 4, 4)
    module = trained(nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)), x)
    with pytest.raises(AssertionError, match=r"skip=\['1'\]"):
        fold_batch_norm(module)(x)
    with warnings.catch_warnings(action="error"):
        assert torch.equal(fold_batch_norm(module, skip=["1"])(x), module(x))
