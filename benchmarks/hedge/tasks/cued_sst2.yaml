# short_sst2 under a prompt that names the task, so that a model can do it from what it knows.
include: short_sst2.yaml
task: cued_sst2
doc_to_text: "Review: {{text}}\nSentiment:"
doc_to_choice: [negative, positive]
fewshot_delimiter: "\n\n"
