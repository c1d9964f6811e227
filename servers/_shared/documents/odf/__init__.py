"""Readers of OpenDocument, the formats of LibreOffice."""
