custom_dataset: !function helpers.load
training_split: train
validation_split: validation
fewshot_split: train
num_fewshot: 20
fewshot_delimiter: "\n"
