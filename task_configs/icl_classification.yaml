group: icl_classification
task: [icl_sst5, icl_mrpc, icl_qnli, icl_cmsqa, icl_swag]
aggregate_metric_list:
  - {metric: acc, aggregation: mean, weight_by_size: false}
  - {metric: acc_norm, aggregation: mean, weight_by_size: false}
metadata: {version: 1}
