"""Each loss against its definition, worked out row by row in numpy's float64."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax, logsumexp, softmax

from tutelage import TutelageError
from tutelage.losses import dkd, fsp, kl, l2, soft_label


def divergence(log_t, log_s):
    return float(np.sum(np.exp(log_t) * (log_t - log_s)))


def reference_dkd(s, t, temperature, alpha, beta, target):
    def parts(z, y):
        log_p = log_softmax(z / temperature)
        rest = np.delete(log_p, y)
        return np.array([log_p[y], logsumexp(rest)]), log_softmax(rest)

    rows = []
    for s_row, t_row, y in zip(s, t, target, strict=True):
        (b_s, q_s), (b_t, q_t) = parts(s_row, y), parts(t_row, y)
        rows.append(alpha * divergence(b_t, b_s) + beta * divergence(q_t, q_s))
    return temperature**2 * np.mean(rows)


@given(
    seed=st.integers(0, 1000),
    classes=st.integers(2, 9),
    scale=st.sampled_from([0.1, 3, 200]),
    temperature=st.sampled_from([0.5, 1, 4]),
    dtype=st.sampled_from([torch.float32, torch.float64]),
)
def test_logit_losses_equal_their_definitions(seed, classes, scale, temperature, dtype):
    random = np.random.default_rng(seed)
    student, teacher = torch.tensor(random.uniform(-scale, scale, (2, 5, classes)), dtype=dtype)
    s, t = student.double().numpy(), teacher.double().numpy()
    target = random.integers(classes, size=5)
    log_s, log_t = log_softmax(s / temperature, axis=1), log_softmax(t / temperature, axis=1)

    def close(expected):
        return pytest.approx(
            expected, **({"rel": 1e-4, "abs": 5e-5} if dtype == torch.float32 else {"rel": 1e-9})
        )

    assert l2(student, teacher).item() == close(np.mean((s - t) ** 2))
    assert kl(student, teacher, temperature=temperature).item() == close(
        temperature**2 * divergence(log_t, log_s) / 5
    )
    assert soft_label(
        student, teacher, student_temperature=temperature, teacher_temperature=2
    ).item() == close(-np.sum(softmax(t / 2, axis=1) * log_s) / 5)
    assert dkd(student, teacher, temperature=temperature).item() == close(
        reference_dkd(s, t, temperature, 1, 1, t.argmax(1))
    )
    assert dkd(
        student, teacher, temperature=temperature, alpha=0.5, beta=8, target=torch.tensor(target)
    ).item() == close(reference_dkd(s, t, temperature, 0.5, 8, target))


@pytest.mark.parametrize("loss", [l2, soft_label, kl, dkd])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    ("student", "teacher"),
    [([200, -200], [0, 1]), ([0, 1], [200, -200]), ([200, -200, 200], [-200, 200, -200])],
)
def test_extreme_logits_give_a_finite_gradient_for_the_student_only(loss, dtype, student, teacher):
    student, teacher = (torch.tensor([row], dtype=dtype, requires_grad=True) for row in (student, teacher))
    value = loss(student, teacher)
    value.backward()
    assert value.isfinite() and student.grad.isfinite().all() and student.grad.any()
    assert teacher.grad is None


@pytest.mark.parametrize("loss", [l2, soft_label, kl, dkd])
def test_gradients_match_finite_differences(loss):
    student, teacher = torch.randn(2, 3, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    assert torch.autograd.gradcheck(lambda s: loss(s, teacher), student.clone().requires_grad_())


def test_dkd_is_zero_for_equal_inputs_and_has_no_second_term_for_two_classes():
    logits = torch.tensor([[1.0, -2.0, 0.5]])
    assert dkd(logits, logits).item() == 0
    assert dkd(torch.tensor([[3.0, 0.0]]), torch.tensor([[0.0, 1.0]]), alpha=0, beta=5).item() == 0


def test_dkd_takes_the_first_of_tied_top_classes():
    student, teacher = torch.tensor([[0.0, 3.0, 1.0]]), torch.tensor([[2.0, 2.0, 0.0]])
    assert dkd(student, teacher) == dkd(student, teacher, target=torch.tensor([0]))
    assert dkd(student, teacher) != dkd(student, teacher, target=torch.tensor([1]))


def test_a_class_that_the_teacher_rules_out_adds_nothing():
    student, teacher = torch.zeros(1, 2), torch.tensor([[0, -torch.inf]])
    assert kl(student, teacher).item() == soft_label(student, teacher).item() == pytest.approx(np.log(2))


def test_fsp_on_images_of_different_sizes():
    random = np.random.default_rng(0)
    s1, s2, t1, t2 = (random.normal(size=(2, c, n, n)) for c, n in [(3, 4), (5, 4), (3, 6), (5, 6)])
    expected = np.mean(
        (np.einsum("nahw,nbhw->nab", s1, s2) / 16 - np.einsum("nahw,nbhw->nab", t1, t2) / 36) ** 2
    )
    s1, s2, t1, t2 = (torch.tensor(map_, requires_grad=True) for map_ in (s1, s2, t1, t2))
    value = fsp((s1, s2), (t1, t2))
    value.backward()
    assert value.item() == pytest.approx(expected, rel=1e-12)
    assert s1.grad.any() and s2.grad.any() and t1.grad is None and t2.grad is None


def test_fsp_on_sequences_ignores_whatever_stands_in_the_padding():
    random = np.random.default_rng(0)

    def model(lengths, width):
        a, b = random.normal(size=(3, width, 2)), random.normal(size=(3, width, 4))
        flows = np.stack([a[i, :n].T @ b[i, :n] / max(n, 1) for i, n in enumerate(lengths)])
        mask = np.arange(width) < np.array(lengths)[:, None]
        a[~mask] = b[~mask] = np.nan
        return (torch.tensor(a), torch.tensor(b)), torch.tensor(mask).long(), flows

    student, mask, student_flows = model([5, 2, 0], 5)
    teacher, teacher_mask, teacher_flows = model([7, 3, 1], 7)
    expected = pytest.approx(np.mean((student_flows - teacher_flows) ** 2))
    assert fsp(student, teacher, mask=mask, teacher_mask=teacher_mask, channels_last=True).item() == expected
    first = [tuple(map_.mT for map_ in maps) for maps in (student, teacher)]
    assert fsp(*first, mask=mask, teacher_mask=teacher_mask).item() == expected
    with pytest.raises(TutelageError, match="teacher_mask"):
        fsp(student, teacher, mask=mask, channels_last=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda z: l2(z[:, :1], z[:, 0]), r"\[4, 1\] and the teacher's \[4\]"),
        (lambda z: kl(z, z, temperature=0), "above 0"),
        (lambda z: dkd(z[:, :1], z[:, :1]), "two classes"),
        (lambda z: dkd(z, z, target=z), "one class index a row"),
        (lambda z: dkd(z, z, target=torch.tensor([0, 1, 2, 3])), "from 0 to 2"),
        (lambda z: fsp(z, z), "two maps"),
        (lambda z: fsp((z[None], z[None, :, :2]), (z, z)), "differ only in channels"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(TutelageError, match=message):
        call(torch.zeros(4, 3))
