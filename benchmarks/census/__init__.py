"""The census: what ckptfix reads from real libraries, against what those libraries build."""
