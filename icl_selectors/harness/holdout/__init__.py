"""Makes tasks whose docs are rows held out of their pools, for tuning."""
