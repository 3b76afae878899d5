"""A small convolutional student learns scikit-learn's digits from a larger net, through fsp and dkd.

Run: python examples/distil_digits.py
"""

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn
from torch.nn.functional import cross_entropy

from tutelage.losses import dkd, fsp
from tutelage.nn import Projection, Term, fold_batch_norm, merge


class ConvNet(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.low = nn.Sequential(nn.Conv2d(1, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU())
        self.high = nn.Sequential(nn.Conv2d(width, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU())
        self.head = nn.Sequential(nn.AvgPool2d(2), nn.Flatten(), nn.Linear(width * 16, 10))

    def forward(self, images):
        return self.head(self.high(self.low(images)))


def fit(model, loss_of, images, labels, epochs):
    """Train, and return each epoch's mean loss."""
    optimiser = torch.optim.Adam(model.train().parameters(), lr=5e-3)
    means = []
    for _ in range(epochs):
        losses = []
        for rows in torch.randperm(len(images)).split(32):
            loss = loss_of(images[rows], labels[rows])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
        means.append(sum(losses) / len(losses))
    return means


def describe(name, model, images, labels):
    accuracy = (model.eval()(images).argmax(1) == labels).float().mean()
    print(f"{name}: accuracy {accuracy:.3f}, {sum(p.numel() for p in model.parameters()):,} weights")


torch.manual_seed(0)
digits = load_digits()
parts = train_test_split(digits.images[:, None].astype("float32") / 16, digits.target, random_state=0)
images, test_images, labels, test_labels = map(torch.tensor, parts)

teacher, student = ConvNet(32), ConvNet(4)
fit(teacher, lambda x, y: cross_entropy(teacher(x), y), images, labels, epochs=5)
describe("teacher", teacher, test_images, test_labels)

widen = (Projection(4, 32, axis=1), Projection(4, 32, axis=1))
losses = {
    "flow": Term(fsp, ("low", "high"), ("teacher_low", "teacher_high"), projection=widen, weight=5),
    "dkd": Term(dkd, "output", "teacher_output", target="labels", temperature=4, beta=2),
    "gold": Term(cross_entropy, "output", "labels"),
}
merged = merge(teacher, student, losses, extras=["labels"])
history = fit(merged, lambda x, y: merged(x, labels=y).loss, images, labels, epochs=8)
print(f"loss: {history[0]:.3f} -> {history[-1]:.3f}")
describe("student", fold_batch_norm(student), test_images, test_labels)
