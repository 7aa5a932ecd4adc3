"""The `paper` model: P-INet's equations as printed. docs/paper.md maps them to this code."""
