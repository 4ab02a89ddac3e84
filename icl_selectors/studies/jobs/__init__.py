"""A study's work as submitit jobs, on this machine or on Slurm. `dispatching` sends them, and `worker` is one."""
