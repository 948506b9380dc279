"""A server that speaks the part of vLLM's protocol that takes token ids. It runs no model."""

VERSION = "0.32.0+simulated"
