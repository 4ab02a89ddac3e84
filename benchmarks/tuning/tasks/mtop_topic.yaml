include: ../../protocol/tasks/mtop_topic.yaml
task: mtop_topic
