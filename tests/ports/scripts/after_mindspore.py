"""`before_mindspore`, reordered and renamed, two names swapped and the fused layer split."""

from mindspore import nn


class Block(nn.Cell):
    def __init__(self, width):
        super().__init__()
        self.fc1 = nn.Dense(width, width)
        self.value = nn.Dense(width, width)
        self.fc2 = nn.Dense(width, width)
        self.gate = nn.Dense(width, width)
        self.ln = nn.LayerNorm((width,))

    def construct(self, x):
        normed = self.ln(x)
        return x + self.fc1(self.fc2(self.gate(normed).sigmoid() * self.value(normed)).tanh())


class Net(nn.Cell):
    def __init__(self, width=4, depth=1):
        super().__init__()
        self.out = nn.Dense(width, 4)
        self.layers = nn.SequentialCell([Block(width) for _ in range(depth)])
        self.stem = nn.Dense(4, width)

    def construct(self, x):
        return self.out(self.layers(self.stem(x)))
