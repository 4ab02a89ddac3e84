"""Keeps Python's garbage collector from passing again and again over all that was imported."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

RARELY = 1000  # passes over younger objects for each full one. Python's own setting is 10.


@contextmanager
def rare_full_collections() -> Iterator[None]:
    """Reading a pool makes many objects that last, and so sets off one full pass after another."""
    young, middle, old = gc.get_threshold()
    gc.set_threshold(young, middle, max(old, RARELY))
    try:
        yield
    finally:
        gc.set_threshold(young, middle, old)
