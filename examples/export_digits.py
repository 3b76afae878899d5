"""Train a net on the digits 0 to 7 and export it, for train_exported.py to take further.

Run: python examples/export_digits.py digits.pt2
"""

import sys

import torch
from sklearn.datasets import load_digits
from torch import nn


class DigitNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(64, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Dropout(0.1))
        self.head = nn.Linear(64, 10)

    def forward(self, pixels):
        return self.head(self.body(pixels))


torch.manual_seed(0)
pixels, labels = map(torch.tensor, load_digits(return_X_y=True))
pixels, labels = pixels[:1200].float() / 16, labels[:1200]
pixels, labels = pixels[labels < 8], labels[labels < 8]

net = DigitNet()
optimiser = torch.optim.Adam(net.parameters(), lr=1e-2)
for _ in range(60):
    optimiser.zero_grad()
    nn.functional.cross_entropy(net(pixels), labels).backward()
    optimiser.step()

# Without a dynamic axis the archive would take batches of this one size only.
program = torch.export.export(net.eval(), (pixels[:4],), dynamic_shapes=[{0: torch.export.Dim("rows")}])
torch.export.save(program, sys.argv[1])
