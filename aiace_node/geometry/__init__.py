"""Grids, outlines and surfaces in patient space. Arrays only: no DICOM, no I/O."""
