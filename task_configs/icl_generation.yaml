group: icl_generation
task: [icl_webqs, icl_geoquery, icl_nl2bash, icl_mtop, icl_smcalflow]
aggregate_metric_list:
  - {metric: exact_match, aggregation: mean, weight_by_size: false}
metadata: {version: 1}
