from mindspore import nn


class Block(nn.Cell):
    def __init__(self, width):
        super().__init__()
        self.norm = nn.LayerNorm((width,))
        self.fused = nn.Dense(width, 2 * width)
        self.fc1 = nn.Dense(width, width)
        self.fc2 = nn.Dense(width, width)

    def construct(self, x):
        gate, value = self.fused(self.norm(x)).chunk(2, -1)
        return x + self.fc2(self.fc1(gate.sigmoid() * value).tanh())


class Net(nn.Cell):
    def __init__(self, width=4, depth=1):
        super().__init__()
        self.stem = nn.Dense(4, width)
        self.blocks = nn.SequentialCell([Block(width) for _ in range(depth)])
        self.head = nn.Dense(width, 4)

    def construct(self, x):
        return self.head(self.blocks(self.stem(x)))
