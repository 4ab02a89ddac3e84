# What UDR learns from.
group: all_five
task: [sst5_2000, mrpc_2000, cmsqa_2000, icl_geoquery_funql, mtop_6000]
