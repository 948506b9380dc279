"""A campaign for MLPerf Endpoints: one curve of points in place of Inference's scenarios.

Its plan, its runner and its executor extend Inference's, so that set-ups, servers, attempts,
choices and status are the same in both suites.
"""
