"""The text decoder, which both versions of the model use."""

import torch
from torch import nn


class TextDecoder(nn.Module):
    def __init__(self, args):
        super().__init__()
        width = args.decoder_embed_dim
        self.embed_tokens = nn.Embedding(args.vocab_size, width)
        self.embed_positions = nn.Embedding(args.max_target_positions, width)
        self.layers = nn.ModuleList(
            nn.TransformerDecoderLayer(width, args.decoder_heads, 2 * width, batch_first=True)
            for _ in range(args.decoder_layers)
        )
        self.output_projection = nn.Linear(width, args.vocab_size, bias=False)

    def forward(self, tokens, image_features):
        length = tokens.shape[1]
        x = self.embed_tokens(tokens) + self.embed_positions(torch.arange(length))
        future = torch.ones(length, length, dtype=torch.bool).triu(1)
        for layer in self.layers:
            x = layer(x, image_features, tgt_mask=future)
        return self.output_projection(x)
