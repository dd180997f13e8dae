"""Certificates: a verdict's evidence, its file, and the checker that replays it."""
