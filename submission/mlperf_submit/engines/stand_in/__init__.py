"""A server that speaks the parts of vLLM's protocol that the harness uses. It runs no model."""

VERSION = "0.32.0+simulated"
