# All that a run may do: make a DaskCluster and its TLS Secret, and delete the cluster.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: dquant
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: dquant
rules:
  - apiGroups: [kubernetes.dask.org]
    resources: [daskclusters]
    verbs: [create, delete]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: dquant
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: dquant
subjects:
  - kind: ServiceAccount
    name: dquant
