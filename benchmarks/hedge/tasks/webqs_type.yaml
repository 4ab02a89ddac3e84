include: ../../protocol/tasks/webqs_type.yaml
task: webqs_type
