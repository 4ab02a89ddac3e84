# The task of is-my-gain-real.md. Its rows are synthetic, and the paths are from the root of the repository.
task: tickets
dataset_path: csv
dataset_kwargs:
  data_files: {train: docs/gain/train.csv, test: docs/gain/test.csv}
fewshot_split: train
test_split: test
output_type: generate_until
doc_to_text: "{{request}} ->"
doc_to_target: command
generation_kwargs: {until: ["\n"], do_sample: false, max_gen_toks: 12}
filter_list:
  - name: none
    filter: [{function: remove_whitespace}, {function: take_first}]
metric_list:
  - {metric: exact_match, aggregation: mean, higher_is_better: true}
