include: intents.yaml
task: one_split
test_split: train
