"""A DICOM node for retinal clinics."""

__version__ = "0.1.0"
