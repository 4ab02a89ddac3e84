"""Runs in OpenICL's own venv. Reads a job as JSON, and prints its seconds and peak bytes."""

import json
import resource
import sys
import time

import torch
from datasets import Dataset, DatasetDict
from openicl import BM25Retriever, DatasetReader, TopkRetriever
from openicl.icl_retriever import icl_bm25_retriever, icl_topk_retriever
from sentence_transformers import SentenceTransformer

on_one_thread = torch.get_num_threads() == 1 and not torch.cuda.is_available()
clock = time.process_time if on_one_thread else time.perf_counter  # as in common.py
job = json.load(sys.stdin)
splits = {"train": job["pool"], "test": job["queries"]}
data = DatasetDict({name: Dataset.from_dict({"text": texts, "label": texts}) for name, texts in splits.items()})
reader = DatasetReader(data, input_columns=["text"], output_column="label")

if job["retriever"] == "bm25":
    tokenize = icl_bm25_retriever.word_tokenize
    icl_bm25_retriever.word_tokenize = lambda text: tokenize(text, preserve_line=True)  # needs no download
    started = clock()
    BM25Retriever(reader, ice_num=20).retrieve()
else:
    model = SentenceTransformer(job["retriever"])  # loaded off the clock, as the others are
    icl_topk_retriever.SentenceTransformer = lambda _name: model
    started = clock()
    TopkRetriever(reader, ice_num=20, tokenizer_name="openai-community/gpt2", batch_size=64).retrieve()

seconds = clock() - started
resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(json.dumps([seconds, torch.cuda.max_memory_allocated() if torch.cuda.is_initialized() else resident]))
