"""A DICOM node that contours radiotherapy CT, lets clinicians correct it, and audits both."""

__version__ = "0.1.0"
