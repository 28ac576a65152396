import mindspore as ms
from mindspore import nn, ops


def conv_bn(inputs, outputs, size, stride=1):
    conv = nn.Conv2d(inputs, outputs, size, stride, pad_mode="pad", padding=size // 2)
    return nn.SequentialCell(conv, nn.BatchNorm2d(outputs))


class Residual(nn.Cell):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.skip = conv_bn(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()
        self.second = conv_bn(outputs, outputs, 3)
        self.first = conv_bn(inputs, outputs, 3, stride)
        self.relu = nn.ReLU()

    def construct(self, x):
        return self.relu(self.skip(x) + self.second(self.relu(self.first(x))))


class ResNet(nn.Cell):
    def __init__(self, width=4, classes=8):
        super().__init__()
        self.entry = nn.Conv2d(3, width, 3, pad_mode="pad", padding=1, has_bias=True)
        self.stages = nn.SequentialCell(Residual(width, width, 1), Residual(width, 2 * width, 2))
        self.classifier = nn.Dense(2 * width, classes)

    def construct(self, x):
        return self.classifier(ops.mean(self.stages(self.entry(x)), (2, 3)))


class Layer(nn.Cell):
    def __init__(self, width):
        super().__init__()
        self.value, self.key, self.query, self.out = (nn.Dense(width, width) for _ in range(4))
        self.fc2, self.fc1 = nn.Dense(width, width), nn.Dense(width, width)
        self.norm1 = nn.LayerNorm((width,), epsilon=1e-5)
        self.norm2 = nn.LayerNorm((width,), epsilon=1e-5)

    def heads(self, x):
        return x.reshape(x.shape[0], x.shape[1], 2, -1).transpose(0, 2, 1, 3)

    def construct(self, x):
        normed = self.norm1(x)
        q, k = self.heads(self.query(normed)), self.heads(self.key(normed))
        scores = ops.matmul(q, k.swapaxes(-1, -2)) * q.shape[-1] ** -0.5
        mixed = ops.matmul(ops.softmax(scores, -1), self.heads(self.value(normed)))
        x = x + self.out(mixed.transpose(0, 2, 1, 3).reshape(x.shape))
        return x + self.fc2(ops.relu(self.fc1(self.norm2(x))))


class Transformer(nn.Cell):
    def __init__(self, width=8, depth=2, words=11):
        super().__init__()
        self.words = nn.Embedding(words, width)
        self.places = ms.Parameter(ops.zeros((5, width)))
        self.blocks = nn.CellList([Layer(width) for _ in range(depth)])
        self.decoder = nn.Dense(width, words)

    def construct(self, tokens):
        x = self.words(tokens) + self.places
        for block in self.blocks:
            x = block(x)
        return self.decoder(x)
