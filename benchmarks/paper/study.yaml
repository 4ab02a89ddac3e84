# The table of GeoQuery in docs/paper.md.
title: The paper's selectors on GeoQuery in FunQL
models: [EleutherAI/gpt-neo-125m]
model_args: {dtype: float32}
device: cpu
tasks: [icl_geoquery_funql]
num_fewshot: 20
baseline: bert
options: {dtype: float32, device: cpu, twins: keep}
samplers: [random, bm25, bert, t5, mlsm, epr, {name: ceil, options: {subsets: 2}}, ttf]

published:
  source: Table 2 of "Unraveling the Mechanics of Learning-Based Demonstration Selection for In-Context Learning"
  model: EleutherAI/gpt-neo-2.7B
  num_fewshot: 20
  tasks:
    icl_geoquery_funql: {metric: exact_match, docs: 280, pool: 404}
  scores:
    random: {icl_geoquery_funql: 25.36}
    bm25: {icl_geoquery_funql: 65.71}
    bert: {icl_geoquery_funql: 64.64}
    t5: {icl_geoquery_funql: 70.35}
    mlsm: {icl_geoquery_funql: 68.93}
    epr: {icl_geoquery_funql: 73.21}
    ceil: {icl_geoquery_funql: 70.71}
    ttf: {icl_geoquery_funql: 71.43}
