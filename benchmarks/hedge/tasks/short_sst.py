"""SST's shortest sentences, so that a CPU can afford the prompts. Each limit is the least that leaves 300 docs."""

from datasets import Dataset

NEUTRAL = 2


def two_way(rows: Dataset) -> Dataset:
    kept = (row for row in rows if row["label"] != NEUTRAL and len(row["text"].split()) <= 15)
    return Dataset.from_list([{"text": row["text"], "label": int(row["label"] > NEUTRAL)} for row in kept])


def five_way(rows: Dataset) -> Dataset:
    return Dataset.from_list([row for row in rows if len(row["text"].split()) <= 13])
