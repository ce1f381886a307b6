"""The parts of a node. They share only the store, so each can have a process of its own."""

from enum import StrEnum


class Role(StrEnum):
    LISTENER = "listener"
    WORKER = "worker"
    CONSOLE = "console"
