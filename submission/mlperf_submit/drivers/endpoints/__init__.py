"""Runs the client of mlcommons/endpoints, unmodified.

Describe a run with `spec.ClientRun`, get a client from `client.open_client` or `client.STAND_IN`,
and give both to `execute.execute`. `driver.py` does that for MLPerf Inference.
"""
