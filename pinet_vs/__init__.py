"""PINet for VapourSynth. Scripts call it as `core.pinet`, and need not import this package.

A call passes through `shim.c`, `bridge`, `filters` and `graph`: see docs/design.md#code-map.
"""
