"""On CUDA the pooling takes another way to the same result, which needs no compiler."""

import torch

from tutelage_trainer.students.pooling import Attention


class AsIfOnCuda(torch.Tensor):
    is_cuda = True


def pooled(kind):
    """The vectors, the gradient of the states, and the operators that gave them."""
    torch.manual_seed(0)
    pool, states = Attention(8), torch.randn(3, 5, 8, requires_grad=True)
    mask = (torch.arange(5) < torch.tensor([[5], [2], [0]])).unsqueeze(2).float()
    with torch.profiler.profile() as profile:
        vectors = pool(states.as_subclass(kind), mask).as_subclass(torch.Tensor)
        vectors.square().sum().backward()
    return (vectors, states.grad), {event.name for event in profile.events()}


def test_cuda_gets_the_result_of_the_cpu_with_no_batched_product():
    (on_cpu, cpu_operators), (on_cuda, cuda_operators) = pooled(torch.Tensor), pooled(AsIfOnCuda)
    torch.testing.assert_close(on_cuda, on_cpu)
    assert "aten::bmm" in cpu_operators - cuda_operators
