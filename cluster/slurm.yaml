# Workers as SLURM jobs. Run on a node that can call sbatch and that the jobs can reach.
kind: slurm
options:  # of dask_jobqueue.SLURMCluster, for each job
  cores: 2
  memory: 4GiB
  walltime: "01:00:00"  # a job that runs out of time is replaced
  log_directory: ~/dquant-logs
  # queue: short
  # account: physics
  # interface: ib0  # the scheduler listens on every interface unless one is named
  # job_script_prologue: ["module load python"]
adapt:  # workers, one in each job
  minimum: 0
  maximum: 20
wait: 2h  # give up when work has found no worker for this long
