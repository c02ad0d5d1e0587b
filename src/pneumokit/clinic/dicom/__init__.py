"""Results as DICOM objects in their source's study."""
