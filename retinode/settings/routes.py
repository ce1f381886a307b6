"""The called AE titles that a node answers to unless told otherwise, and what each asks for."""

from retinode.findings import Indication

DEFAULT_ROUTES = {
    "RETINODE": frozenset({Indication.SCREEN}),
    "RETINODE_IRD": frozenset({Indication.IRD}),
    "RETINODE_MACTEL": frozenset({Indication.MACTEL}),
    "RETINODE_ALL": frozenset(Indication),
}
