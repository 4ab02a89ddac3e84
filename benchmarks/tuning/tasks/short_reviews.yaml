include: ../../../task_configs/icl_sst5.yaml
task: short_reviews
process_docs: !function reviews.short_and_two_way
doc_to_choice: [bad, good]
