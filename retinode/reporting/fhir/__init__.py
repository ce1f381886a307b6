"""A Report as a FHIR R4 transaction."""

from retinode.reporting.fhir.bundle import transaction

__all__ = ["transaction"]
