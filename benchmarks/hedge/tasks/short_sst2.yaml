include: ../../../task_configs/icl_sst5.yaml
task: short_sst2
process_docs: !function short_sst.two_way
doc_to_choice: [bad, good]
