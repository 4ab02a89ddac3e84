include: ../../results/tasks/geoquery_funql.yaml
task: geoquery_funql
