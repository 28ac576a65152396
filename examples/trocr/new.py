"""The same recogniser on transformers' `ViTModel`, with the decoder one level deeper."""

from text import TextDecoder
from torch import nn
from transformers import ViTConfig, ViTModel


class CausalLM(nn.Module):
    def __init__(self, args):
        super().__init__()
        self.model = TextDecoder(args)

    def forward(self, tokens, image_features):
        return self.model(tokens, image_features)


class TrOCR(nn.Module):
    def __init__(self, args):
        super().__init__()
        config = ViTConfig(
            image_size=args.image_size,
            patch_size=args.patch_size,
            hidden_size=args.encoder_embed_dim,
            intermediate_size=4 * args.encoder_embed_dim,
            num_hidden_layers=args.encoder_layers,
            num_attention_heads=args.encoder_heads,
            qkv_bias=False,
            layer_norm_eps=1e-6,
        )
        self.encoder = ViTModel(config, add_pooling_layer=False)
        self.decoder = CausalLM(args)

    def forward(self, images, tokens):
        return self.decoder(tokens, self.encoder(images).last_hidden_state)
