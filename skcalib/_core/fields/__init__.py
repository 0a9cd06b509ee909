"""Parameters that are series, images or volumes, read and reduced in blocks."""
