"""The web console, with the health and metrics pages."""

from retinode.settings.fields import Port
from retinode.values import Value


class ConsoleSettings(Value):
    host: str = "127.0.0.1"
    port: Port = 8142
