models: [{name: lm, label: tiny, model_args: {dtype: float32}, device: cpu}]
tasks: [intents, commands]
include_path: tasks
samplers:
  - random
  - {name: bm25, options: {balance: true}, skip: [commands]}
num_fewshot: [4]
limit: 2
gen_kwargs: max_gen_toks=2
