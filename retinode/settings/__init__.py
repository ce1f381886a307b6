"""Typed configuration, from a TOML file and the environment."""
