"""`before`, with its layers reordered and renamed, two names swapped and the fused layer split."""

from torch import nn


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.fc1 = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.fc2 = nn.Linear(width, width)
        self.gate = nn.Linear(width, width)
        self.ln = nn.LayerNorm(width)

    def forward(self, x):
        normed = self.ln(x)
        return x + self.fc1(self.fc2(self.gate(normed).sigmoid() * self.value(normed)).tanh())


class Net(nn.Module):
    def __init__(self, width=4, depth=1):
        super().__init__()
        self.out = nn.Linear(width, 4)
        self.layers = nn.Sequential(*(Block(width) for _ in range(depth)))
        self.stem = nn.Linear(4, width)

    def forward(self, x):
        return self.out(self.layers(self.stem(x)))
