"""Why a reviewer may reject a report. A fixed list, as free text could take patient data to the log."""

from enum import StrEnum


class Grounds(StrEnum):
    IMPLAUSIBLE = "implausible"
    QUALITY = "quality"
    ROUTE = "route"
    UNWANTED = "unwanted"


GROUNDS = {
    Grounds.IMPLAUSIBLE: "The result does not fit the clinical picture.",
    Grounds.QUALITY: "The scans are not good enough.",
    Grounds.ROUTE: "The study was sent for the wrong diagnosis.",
    Grounds.UNWANTED: "No report is wanted.",
}
