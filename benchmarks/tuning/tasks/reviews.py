"""Two-way SST, cut down to its short sentences so that a CPU can afford many prompts."""

from datasets import Dataset

MOST_WORDS, NEUTRAL = 12, 2


def short_and_two_way(rows: Dataset) -> Dataset:
    kept = (row for row in rows if row["label"] != NEUTRAL and len(row["text"].split()) <= MOST_WORDS)
    return Dataset.from_list([{"text": row["text"], "label": int(row["label"] > NEUTRAL)} for row in kept])
