"""From Findings to SR, PDF and FHIR, and their delivery."""
