"""The operators' web pages, and the health checks and metrics."""
