"""Makes the wheel, the archive and the image, with Python's own library. See docs/install.md."""
