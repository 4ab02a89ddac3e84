# Synthetic: demo.py writes the rows from templates. It shows the flag at work, and measures nothing real.
include: _generation.yml
task: icl_demo
task_alias: icl_demo (synthetic)
custom_dataset: !function demo.load
num_fewshot: 4
doc_to_text: "{{request}}\t"
doc_to_target: command
generation_kwargs: {until: ["\n"], do_sample: false, max_gen_toks: 24}
metadata:
  version: 1
  description: Synthetic requests to a home assistant, written from templates.
  fewshot_sampler_args: {query: "{{request}}"}
