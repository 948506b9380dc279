"""MLPerf Endpoints."""
