"""The pipeline from a pool to ranked shots. It calls a method through a protocol, and imports none."""
