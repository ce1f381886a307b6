"""Durable workflows, scheduled jobs and process wiring."""
