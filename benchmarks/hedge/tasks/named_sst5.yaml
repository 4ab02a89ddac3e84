include: short_sst5.yaml
task: named_sst5
doc_to_text: "Review: {{text}}\nSentiment:"
fewshot_delimiter: "\n\n"
