import copy

import numpy as np
import pytest
import torch
from torch import nn

from tutelage import TutelageError
from tutelage.losses import l2
from tutelage.nn import Term, load_exported, load_matching, merge


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(10, 4)
        self.body = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.5))
        self.batch_only = nn.BatchNorm1d(8, track_running_stats=False)

    def forward(self, x, ids):
        hidden = self.body(x + self.embed(ids))
        return [hidden, self.batch_only(hidden)]


def inputs(rows):
    return torch.randn(rows, 4), torch.randint(10, (rows,))


@pytest.fixture(scope="module", params=["eval", "train"])
def archive(request, tmp_path_factory):
    torch.manual_seed(0)
    net = Net().train(request.param == "train")
    rows = {0: torch.export.Dim("rows")}
    path = tmp_path_factory.mktemp("exported") / "net.pt2"
    torch.export.save(torch.export.export(net, inputs(5), dynamic_shapes=(rows, rows)), path)
    return net, path


def test_both_modes_act_as_the_original_class_whichever_was_exported(archive):
    net, module = copy.deepcopy(archive[0]), copy.deepcopy(load_exported(archive[1]))
    assert not module.training
    for training in (False, True, False, True):
        batch, outputs = inputs(16), []
        for model in (net, module):
            model.train(training).zero_grad()
            torch.manual_seed(1)
            outputs.append(model(*batch))
            outputs[-1][0].square().sum().backward()
        torch.testing.assert_close(*outputs)
        torch.testing.assert_close(net.embed.weight.grad, module.exported.embed.weight.grad)
        floats = {name: value for name, value in net.state_dict().items() if value.is_floating_point()}
        torch.testing.assert_close({name: module.state_dict()[name] for name in floats}, floats)


def test_weights_move_both_ways_and_it_exports_again(archive):
    module, fresh, batch = load_exported(archive[1]), Net().eval(), inputs(3)
    assert not load_matching(module, fresh.state_dict()).missing
    Net().load_state_dict(module.state_dict())
    torch.testing.assert_close(module(*batch), fresh(*batch))
    torch.testing.assert_close(torch.export.export(module, batch).module()(*batch), fresh(*batch))


def test_it_can_teach_without_changing(archive):
    teacher = load_exported(archive[1]).train()
    before = copy.deepcopy(teacher.state_dict())
    merged = merge(teacher, Net(), {"l2": Term(l2, "output[0]", "teacher_output[0]")}).train()
    merged(*inputs(8)).loss.backward()
    assert merged.student.embed.weight.grad.any()
    torch.testing.assert_close(teacher.state_dict(), before, rtol=0, atol=0)


def test_arrays_are_taken_and_other_inputs_refused(archive):
    module, (x, ids) = load_exported(archive[1]), inputs(3)
    torch.testing.assert_close(module(x.double().numpy(), ids.int().numpy()), module(x, ids))
    torch.testing.assert_close(load_exported(archive[1]).double()(x, ids)[0].float(), module(x, ids)[0])
    for wrong, message in [
        (("text", ids), "not str"),
        ((np.array(["a"]), ids), "numeric array"),
        ((x, ids.float()), "must be torch.int64"),
        ((x,), "takes 2 inputs"),
        ((x[:, :3], ids), "dynamic_shapes"),
    ]:
        with pytest.raises(TutelageError, match=message):
            module(*wrong)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(4))

    def forward(self, x, *, shift):
        x = x * self.scale + shift
        return nn.functional.scaled_dot_product_attention(x, x, x, dropout_p=0.5 * self.training)


def test_attention_dropout_from_a_train_mode_export_is_switched_too(tmp_path):
    x, shift = torch.randn(2, 1, 6, 4), torch.ones(4)
    torch.export.save(torch.export.export(Attention(), (x,), {"shift": shift}), tmp_path / "a.pt2")
    module, expected = load_exported(tmp_path / "a.pt2"), Attention().eval()(x, shift=shift)
    torch.testing.assert_close(module(x, shift=shift), expected)
    assert not torch.allclose(module.train()(x, shift=shift), expected)


def test_a_missing_or_foreign_file_is_named(tmp_path):
    with pytest.raises(TutelageError, match="no file at"):
        load_exported(tmp_path / "absent.pt2")
    (tmp_path / "notes.pt2").write_text("not a model")
    with pytest.raises(TutelageError, match=r"notes\.pt2 is not a torch\.export archive"):
        load_exported(tmp_path / "notes.pt2")
