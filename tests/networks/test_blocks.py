import pytest
import torch
import torch.nn.functional as F

from nnunet_ext.networks.blocks import max_pooled, relu_


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_the_quick_relu_and_pooling_give_pytorchs_values(dtype):
    x = torch.randn(2, 16, 8, 12, generator=torch.Generator().manual_seed(0)) * 50
    x = x.to(dtype, memory_format=torch.channels_last)
    x[0, 0, 0, :2] = torch.tensor([-0.0, torch.inf])
    expected = F.relu(x)
    assert torch.equal(relu_(x), expected)
    assert torch.equal(max_pooled(x), F.max_pool2d(expected, 2))
