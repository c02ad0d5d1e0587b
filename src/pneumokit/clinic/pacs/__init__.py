"""The DICOM node: receive, spool, score, deliver."""
