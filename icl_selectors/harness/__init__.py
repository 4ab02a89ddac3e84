"""Everything that touches lm-eval. No other package imports it."""
