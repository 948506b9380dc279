"""Parsers for LoadGen's files. They keep line numbers, and raise `BadInput` on a damaged file."""
