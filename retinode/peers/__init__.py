"""Clients for other systems."""
