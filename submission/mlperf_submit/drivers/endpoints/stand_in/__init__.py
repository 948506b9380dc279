"""Stands in for MLCommons' endpoints client in tests and simulations.

It takes the same command and configuration, sends real requests, and writes the same files. Each
of those is marked as the stand-in's, and `check` refuses the mark.
"""
