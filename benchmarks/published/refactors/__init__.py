"""Refactors between releases of a library, with its own conversion rules as the answer."""
