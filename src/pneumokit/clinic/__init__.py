"""The model for people without a terminal: DICOM results, the PACS node and the web viewer."""
