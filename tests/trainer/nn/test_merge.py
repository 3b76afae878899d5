import copy

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from tutelage import TutelageError
from tutelage.losses import dkd, fsp, l2, soft_label
from tutelage.nn import Objective, Projection, Term, merge


class Net(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.body = nn.Sequential(
            nn.Linear(4, width), nn.BatchNorm1d(width), nn.ReLU(inplace=True), nn.Dropout(0.2)
        )
        self.head = nn.Linear(width, 3)

    def forward(self, x):
        return self.head(self.body(x))


class Reader(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.embed, self.act = nn.Embedding(10, width), nn.Tanh()
        self.gru, self.output = nn.GRU(width, width, batch_first=True), nn.Linear(width, 2)

    def forward(self, ids, mask=None):
        states, _ = self.gru(self.act(self.embed(ids)))
        return {"logits": self.output(self.act(states[:, 0]))}


@pytest.fixture
def x():
    torch.manual_seed(0)
    return torch.randn(64, 4)


def test_training_moves_the_student_and_the_projection_and_never_the_teacher(x):
    teacher, student, projection = Net(16), Net(8), Projection(8, 16)
    before = copy.deepcopy(teacher.state_dict())
    terms = {
        "soft": Term(soft_label, "output", "teacher_output"),
        "hint": Term(l2, "body", "teacher_body", projection=projection, weight=0.5),
        "dkd": Term(dkd, "output", "teacher_output", target="labels", temperature=2),
    }
    merged = merge(teacher, student, terms, extras=["labels"]).train()
    assert set(merged.parameters()) == {*student.parameters(), *projection.parameters()}
    assert len(merged.state_dict()) == len(student.state_dict()) + 2

    optimiser = torch.optim.AdamW(merged.parameters(), lr=0.02)
    steps = []
    for _ in range(40):
        optimiser.zero_grad()
        steps.append(merged(x, labels=torch.arange(64) % 3))
        steps[-1].loss.backward()
        optimiser.step()

    assert all(steps[-1].terms[name] < steps[0].terms[name] for name in terms)
    assert (
        all(weight.grad is not None for weight in merged.parameters()) and student.body[0].weight.grad.any()
    )
    assert student.training and not any(module.training for module in teacher.modules())
    assert all(weight.grad is None and not weight.requires_grad for weight in teacher.parameters())
    torch.testing.assert_close(teacher.state_dict(), before, rtol=0, atol=0)


def test_the_loss_is_the_weighted_sum_and_a_callable_takes_constants(x):
    teacher, student = Net(8), Net(8).eval()
    labels = torch.arange(64) % 3
    terms = {
        "own": Term(lambda s, t, power: (s - t).abs().pow(power).mean(), "head", "big/head", 3, weight=2),
        "hard": Term(cross_entropy, "output", "labels", label_smoothing=0.1, weight=0.25),
    }
    step = merge(teacher, student, terms, extras=["labels"], prefix="big/")(x, labels=labels)
    own = (student(x) - teacher(x)).abs().pow(3).mean()
    torch.testing.assert_close(step.output, student(x))
    torch.testing.assert_close(step.terms["own"], own)
    torch.testing.assert_close(
        step.loss, 2 * own + 0.25 * cross_entropy(student(x), labels, label_smoothing=0.1)
    )


def test_a_tensor_is_taken_before_an_in_place_activation_and_no_hook_stays(x):
    student = Net(8).eval()
    step = merge(Net(8), student, capture=["body.1"])(x)
    torch.testing.assert_close(step.tensors["body.1"], student.body[:2](x))
    assert step.tensors["body.1"].min() < 0
    assert not any(module._forward_hooks for module in student.modules())


def test_inputs_are_mapped_by_name_and_parts_and_calls_are_reached():
    teacher, student = Reader(6), Reader(4)
    ids, teacher_ids = torch.randint(10, (3, 5)), torch.randint(10, (3, 7))
    flow = Term(
        fsp,
        ("act#0", "gru[0]"),
        ("teacher_act#0", "teacher_gru[0]"),
        projection=(Projection(4, 6), Projection(4, 6)),
        mask="mask",
        teacher_mask="long_mask",
        channels_last=True,
    )
    merged = merge(
        teacher,
        student,
        {"flow": flow},
        inputs={"ids": "long_ids"},
        extras=["long_ids", "long_mask"],
        capture=["teacher_output[logits]", ".output"],
    )
    step = merged(ids, ids > 0, long_ids=teacher_ids, long_mask=teacher_ids > 0)
    step.loss.backward()
    torch.testing.assert_close(step.tensors["teacher_output[logits]"], teacher(teacher_ids)["logits"])
    torch.testing.assert_close(step.tensors[".output"], step.output["logits"])
    assert student.gru.weight_hh_l0.grad.any()


def test_a_change_of_dtype_and_a_copy_take_the_teacher_along(x):
    merged = merge(Net(8), Net(8), {"l2": Term(l2, "output", "teacher_output")}, inputs=["x"]).eval()
    twin = copy.deepcopy(merged).double()
    torch.testing.assert_close(twin(x.double()).loss.float(), merged(x).loss)


def test_mistakes_in_the_set_up_are_named_before_any_batch():
    with pytest.raises(TutelageError, match=r"'teacher_haed'.*nearest names are: teacher_head,"):
        merge(Net(8), Net(8), {"a": Term(l2, "head", "teacher_haed")})
    with pytest.raises(TutelageError, match=r"'idz'.*ids"):
        merge(Reader(4), Reader(4), inputs={"idz": "ids"})
    teacher, student = Net(8), Net(8)
    student.head = teacher.head
    with pytest.raises(TutelageError, match="share weights"):
        merge(teacher, student)
    assert student.head.weight.requires_grad


@pytest.mark.parametrize(
    ("term", "message"),
    [
        (Term(l2, "act", "teacher_act"), "ran 2 times.*act#0"),
        (Term(l2, "output[logit]", "teacher_output[logits]"), r"no part \[logit\].*logits"),
        (Term(l2, "embed", "teacher_embed"), "In the loss 'a'.*Projection"),
        (Term(l2, "embed", "teacher_embed", projection=Projection(5, 6)), "takes width 5"),
        (Term(torch.square, "embed"), "one number"),
    ],
)
def test_mistakes_that_show_in_a_pass_are_named(term, message):
    with pytest.raises(TutelageError, match=message):
        merge(Reader(6), Reader(4), {"a": term})(torch.randint(10, (3, 5)))


def test_an_objective_works_over_a_plain_dict(x):
    objective = Objective({"features": Term(l2, "features", "teacher_features", weight=3)})
    assert objective({"features": x + 2, "teacher_features": x}).total.item() == pytest.approx(12)
    with pytest.raises(TutelageError, match="nearest names are: teacher_feature"):
        objective({"features": x, "teacher_feature": x})
