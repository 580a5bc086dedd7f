# Worker processes on this machine, on loopback. `--cluster local` takes one for each core.
kind: local
options:
  n_workers: 2
  memory_limit: 4GiB  # for each worker
