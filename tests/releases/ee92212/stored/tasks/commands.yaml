custom_dataset: !function commands_rows.load
task: commands
test_split: test
fewshot_split: train
num_fewshot: 5
description: 'Obey {{ ''{'' }}me}.


  '
doc_to_text: 'text: {{input}}

  command:'
output_type: generate_until
doc_to_target: output
generation_kwargs:
  until:
  - '

    '
  do_sample: false
  max_gen_toks: 21
metric_list:
- metric: exact_match
  aggregation: mean
  higher_is_better: true
  regexes_to_ignore:
  - ^\s+
  - \s+$
metadata:
  version: 1
  fewshot_sampler_args:
    query: '{{input}}'
  format_version: 2
