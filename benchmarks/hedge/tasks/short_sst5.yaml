include: ../../../task_configs/icl_sst5.yaml
task: short_sst5
process_docs: !function short_sst.five_way
