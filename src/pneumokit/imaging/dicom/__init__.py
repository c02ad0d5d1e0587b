"""DICOM films and CT series."""
