"""A text recogniser laid out as in fairseq: timm's ViT as `encoder.deit`, and a text decoder."""

import torch
from text import TextDecoder
from timm.models.vision_transformer import VisionTransformer
from torch import nn


class ImageEncoder(nn.Module):
    def __init__(self, args):
        super().__init__()
        self.deit = VisionTransformer(
            img_size=args.image_size,
            patch_size=args.patch_size,
            embed_dim=args.encoder_embed_dim,
            depth=args.encoder_layers,
            num_heads=args.encoder_heads,
            qkv_bias=False,
        )

    def forward(self, images):
        return self.deit.forward_features(images)  # The classifier head is never used.


class VersionedDecoder(TextDecoder):
    def __init__(self, args):
        super().__init__(args)
        self.register_buffer("version", torch.tensor([3.0]))


class TrOCR(nn.Module):
    def __init__(self, args):
        super().__init__()
        self.encoder = ImageEncoder(args)
        self.decoder = VersionedDecoder(args)

    def forward(self, images, tokens):
        return self.decoder(tokens, self.encoder(images))
