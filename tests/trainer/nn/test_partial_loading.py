from collections import OrderedDict

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from tutelage import TutelageError
from tutelage.nn import load_matching
from tutelage_trainer.runs.checkpoints import Checkpoints


def net(classes, extra):
    layers = {
        "body": nn.Linear(3, 4, bias=False),
        "head": nn.Linear(4, classes, bias=False),
        extra: nn.PReLU(),
    }
    return nn.Sequential(OrderedDict(layers))


def as_safetensors(state, folder):
    save_file(state["model"], folder / "weights.safetensors")
    return folder / "weights.safetensors"


def as_torch_file(state, folder):
    torch.save(state, folder / "last.pt")
    return str(folder / "last.pt")


def as_checkpoint(state, folder):
    Checkpoints(folder).save(1, state)
    return next(folder.iterdir())


@pytest.mark.parametrize(
    "store", [lambda state, _: state["model"], as_safetensors, as_torch_file, as_checkpoint]
)
def test_what_matches_is_loaded_and_the_rest_is_reported(store, tmp_path):
    old, new = net(2, "gone"), net(5, "added")
    optimiser = torch.optim.Adam(old.parameters())
    old(torch.ones(3)).sum().backward()
    optimiser.step()
    head = new.head.weight.clone()

    report = load_matching(
        new, store({"optimiser": optimiser.state_dict(), "model": old.state_dict()}, tmp_path)
    )

    assert torch.equal(new.body.weight, old.body.weight) and torch.equal(new.head.weight, head)
    assert (report.loaded, report.missing, report.unused) == (
        ("body.weight",),
        ("added.weight",),
        ("gone.weight",),
    )
    assert report.mismatched == {"head.weight": ((2, 4), (5, 4))}
    assert "Of another shape: head.weight [2, 4] for [5, 4]." in str(report)


def test_a_prefix_picks_one_part_of_a_checkpoint():
    old, new = net(2, "act"), nn.Linear(3, 4)
    report = load_matching(new, old.state_dict(), prefix="body.")
    assert (report.loaded, report.missing, report.unused) == (("weight",), ("bias",), ())
    assert torch.equal(new.weight, old.body.weight)


def test_a_missing_cut_or_pickled_file_is_named(tmp_path):
    module = net(2, "act")
    with pytest.raises(TutelageError, match=r"no file at .*absent\.pt"):
        load_matching(module, tmp_path / "absent.pt")
    torch.save(module, tmp_path / "whole.pt")
    cut = as_safetensors({"model": module.state_dict()}, tmp_path)
    cut.write_bytes(cut.read_bytes()[:-4])
    for path in (tmp_path / "whole.pt", cut):
        with pytest.raises(TutelageError, match=f"{path.name} is damaged, or holds more than tensors"):
            load_matching(module, path)
