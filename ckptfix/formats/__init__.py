"""Checkpoint formats, one a module, behind the protocol in `checkpoint`."""
