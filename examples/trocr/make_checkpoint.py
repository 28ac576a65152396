"""Save a small old model with random weights, as fairseq would: make_checkpoint.py PATH."""

import sys
from argparse import Namespace

import torch
from old import TrOCR

args = Namespace(
    image_size=32,
    patch_size=8,
    encoder_embed_dim=32,
    encoder_layers=3,
    encoder_heads=4,
    decoder_embed_dim=32,
    decoder_layers=2,
    decoder_heads=2,
    vocab_size=100,
    max_target_positions=16,
)
torch.manual_seed(0)
model = TrOCR(args)
with torch.no_grad():
    for parameter in model.parameters():
        parameter += 0.1 * torch.randn_like(parameter)
torch.save({"model": model.state_dict(), "args": args}, sys.argv[1])
