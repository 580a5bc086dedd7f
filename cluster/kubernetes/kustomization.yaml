# kubectl apply --namespace NAME -k cluster/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [rbac.yaml, cronjob.yaml]
configMapGenerator:
  - name: dquant-cluster
    files: [cluster.yaml]
