# The study of docs/results.md. Pools, shortlists and training are cut down to fit two CPU cores.
title: Every selector, with one encoder and precision
models: [distilbert/distilgpt2]
model_args: {dtype: float32}
device: cpu
include_path: tasks
tasks: [sst5_2000, mrpc_2000, cmsqa_2000, icl_geoquery_funql, mtop_6000]
num_fewshot: 4
limit: 200
baseline: knn
samplers:
  - {name: knn, label: knn, options: &encoder {encoder: sentence-transformers/all-MiniLM-L6-v2, dtype: float32, device: cpu}}
  - random
  - bm25
  - {name: hybrid, label: hybrid, options: *encoder}
  - name: knn
    label: knn+rerank
    options: {<<: *encoder, rerank: cross-encoder/ms-marco-MiniLM-L6-v2, rerank_shortlist: 20}
  - {name: mmr, label: mmr, options: *encoder}
  - {name: dpp, label: dpp, options: *encoder}
  - {name: kmeans, label: kmeans, options: *encoder}
  - {name: votek, label: votek, options: *encoder}
  - {name: bert, label: bert, options: *encoder}
  - {name: t5, label: t5, options: *encoder}
  - {name: mlsm, label: mlsm, options: *encoder}
  - {name: bsr, label: bsr, options: *encoder}
  - {name: set-bsr, label: set-bsr, options: *encoder}
  - {name: forecast, label: forecast, options: *encoder}
  - {name: cone, label: cone, options: {<<: *encoder, candidates: 8}}
  # mdl needs choices, and on free text TTF needs an encoder-decoder.
  - {name: mdl, label: mdl, options: {<<: *encoder, candidates: 8, sets: 4}, skip: &generation [icl_geoquery_funql, mtop_6000]}
  - {name: ttf, label: ttf, options: &tuning {<<: *encoder, epochs: 2, learning_rate: 1.0e-4}, skip: *generation}
  - {name: ttf-mlsm, label: ttf-mlsm, options: *tuning, skip: *generation}
  - name: epr
    label: epr
    options: &epr {<<: *encoder, anchors: 256, candidates: 8, epochs: 8, batch_size: 32, learning_rate: 1.0e-4}
  - {name: udr, label: udr, trained_on: all_five, options: {<<: *epr, rounds: 1, epochs: 2, batch_size: 16}}
