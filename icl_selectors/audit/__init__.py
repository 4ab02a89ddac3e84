"""Finds the docs whose shots hold them in other words. The report shows what it finds."""
