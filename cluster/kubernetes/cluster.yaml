# A DaskCluster for one run, made by the pod of cronjob.yaml in its own namespace.
kind: kubernetes
options:
  image: dquant:0.3.0  # the same as in cronjob.yaml
  n_workers: 8
  threads_per_worker: 2
  worker_resources:
    requests: {cpu: "2", memory: 4Gi}
    limits: {memory: 4Gi}
  scheduler_resources:
    requests: {cpu: 500m, memory: 2Gi}
    limits: {memory: 2Gi}
  container:  # added to the containers of scheduler and workers
    envFrom:
      - secretRef: {name: dquant-s3, optional: true}
  # pod:  # added to their pod specs
  #   imagePullSecrets: [{name: registry}]
wait: 15m  # give up when the scheduler, or any worker, has not come for this long
