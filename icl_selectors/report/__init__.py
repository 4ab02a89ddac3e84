"""Paired statistics, tables and an offline page, from lm-eval's output files."""
