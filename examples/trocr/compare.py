"""Load both models strictly and compare their outputs: compare.py OLD.pt NEW.safetensors."""

import sys
from argparse import Namespace

import new
import old
import torch
from safetensors.torch import load_file

with torch.serialization.safe_globals([Namespace]):
    checkpoint = torch.load(sys.argv[1])
args = checkpoint["args"]
before, after = old.TrOCR(args).eval(), new.TrOCR(args).eval()
before.load_state_dict(checkpoint["model"])
after.load_state_dict(load_file(sys.argv[2]))
assert torch.equal(after.encoder.embeddings.position_embeddings, before.encoder.deit.pos_embed)

images = torch.randn(2, 3, args.image_size, args.image_size)
tokens = torch.randint(args.vocab_size, (2, args.max_target_positions))
with torch.no_grad():
    torch.testing.assert_close(after(images, tokens), before(images, tokens))
print("ok: the position embeddings arrived, and the outputs agree")
