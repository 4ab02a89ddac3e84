include: _common.yml
output_type: generate_until
target_delimiter: ""
metric_list:
  - {metric: exact_match, aggregation: mean, higher_is_better: true, regexes_to_ignore: ['^\s+', '\s+$']}
