# Workers as HTCondor jobs, in a pool with a shared file system. Run on an access point.
kind: htcondor
options:  # of dask_jobqueue.HTCondorCluster, for each job
  cores: 2
  memory: 4GiB
  disk: 2GiB
  log_directory: ~/dquant-logs
  job_extra_directives:
    # Match only machines that see this one's files: Python, the TLS key and the events.
    should_transfer_files: "NO"
    # accounting_group: physics
  # scheduler_options: {port: 8786}  # where a firewall opens only some ports
adapt:  # workers, one in each job
  minimum: 0
  maximum: 20
wait: 2h  # give up when work has found no worker for this long
