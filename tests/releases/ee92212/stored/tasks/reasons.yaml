include: intents.yaml
task: reasons
output_type: generate_until
doc_to_choice: null
doc_to_target: "{{['audio', 'bell', 'line', 'post'][label]}} "
generation_kwargs: {until: ["\n"], do_sample: false, max_gen_toks: 3}
filter_list:
  - {name: last, filter: [{function: regex, regex_pattern: "so (.+)!", fallback: audio}, {function: take_first}]}
metric_list: [{metric: exact_match, aggregation: mean, higher_is_better: true, regexes_to_ignore: [" "]}]
