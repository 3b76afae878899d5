"""Teach an exported model the two digits that it lacks. Its class is nowhere in this process.

Run: python examples/export_digits.py digits.pt2 && python examples/train_exported.py digits.pt2
"""

import sys

import torch
from sklearn.datasets import load_digits

from tutelage.nn import load_exported

torch.manual_seed(0)
pixels, labels = load_digits(return_X_y=True)
pixels, labels = pixels / 16, torch.tensor(labels)

model = load_exported(sys.argv[1])


def accuracy():
    return (model.eval()(pixels[1200:]).argmax(1) == labels[1200:]).float().mean()


before, losses = accuracy(), []
optimiser = torch.optim.Adam(model.train().parameters(), lr=1e-2)
for _ in range(60):
    loss = torch.nn.functional.cross_entropy(model(pixels[:1200]), labels[:1200])
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    losses.append(loss.item())

print(f"loss: {losses[0]:.3f} -> {losses[-1]:.3f}")
print(f"accuracy: {before:.3f} -> {accuracy():.3f}")
