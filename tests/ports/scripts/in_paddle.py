import paddle
import paddle.nn.functional as F
from paddle import nn


class ConvBN(nn.Layer):
    def __init__(self, inputs, outputs, size, stride=1):
        super().__init__()
        self._conv = nn.Conv2D(inputs, outputs, size, stride, size // 2, bias_attr=False)
        self._norm = nn.BatchNorm2D(outputs)

    def forward(self, x):
        return self._norm(self._conv(x))


class Residual(nn.Layer):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.conv0 = ConvBN(inputs, outputs, 3, stride)
        self.conv1 = ConvBN(outputs, outputs, 3)
        self.short = ConvBN(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        return F.relu(paddle.add(self.short(x), self.conv1(F.relu(self.conv0(x)))))


class ResNet(nn.Layer):
    def __init__(self, width=4, classes=8):
        super().__init__()
        self.conv = nn.Conv2D(3, width, 3, padding=1)
        self.blocks = nn.Sequential(Residual(width, width, 1), Residual(width, 2 * width, 2))
        self.pool = nn.AdaptiveAvgPool2D(1)
        self.out = nn.Linear(2 * width, classes)

    def forward(self, x):
        return self.out(paddle.flatten(self.pool(self.blocks(self.conv(x))), 1))


class Transformer(nn.Layer):
    def __init__(self, width=8, depth=2, words=11):
        super().__init__()
        self.word_emb = nn.Embedding(words, width)
        self.pos_emb = self.create_parameter([5, width])
        layer = nn.TransformerEncoderLayer(width, 2, width, dropout=0.0, normalize_before=True)
        self.encoder = nn.TransformerEncoder(layer, depth)
        self.linear = nn.Linear(width, words)

    def forward(self, tokens):
        return self.linear(self.encoder(self.word_emb(tokens) + self.pos_emb))
