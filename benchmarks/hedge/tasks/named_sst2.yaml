include: short_sst2.yaml
task: named_sst2
doc_to_text: "Review: {{text}}\nSentiment:"
doc_to_choice: [negative, positive]
fewshot_delimiter: "\n\n"
