"""Quantizes a model with LLM Compressor, and records how."""
