"""Scoring and greedy generation for few-shot prompts, on token ids. Nothing here knows of lm-eval."""
