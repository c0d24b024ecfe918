"""Readers of the supported file formats, data frames and arrays."""
