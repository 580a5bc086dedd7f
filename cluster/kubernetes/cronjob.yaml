apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: dquant-state
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 5Gi}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: dquant
spec:
  schedule: "17 * * * *"
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 1800
  jobTemplate:
    spec:
      activeDeadlineSeconds: 21600
      # Removing the Job also removes a cluster that a killed pod left behind.
      ttlSecondsAfterFinished: 21600
      backoffLimit: 2
      podFailurePolicy:
        rules:
          - action: Ignore  # An eviction uses up no retry.
            onPodConditions:
              - {type: DisruptionTarget, status: "True"}
          - action: FailJob  # Bad input, a poor fit, an alert or no answer gets no retry.
            onExitCodes: {containerName: dquant, operator: In, values: [2, 3, 4, 5]}
      template:
        spec:
          serviceAccountName: dquant
          restartPolicy: Never
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            fsGroup: 10001
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: dquant
              image: dquant:0.3.0
              command: [dquant]
              args:
                - estimate
                - s3://example-bucket/model.dq
                - s3://example-bucket/events.zarr
                - --by=time:day
                - --state=/var/lib/dquant/state
                - --format=json
                - --out=/var/lib/dquant/fractions.json
                - --alert=signal>0.1
                - --cluster=/etc/dquant/cluster.yaml
              env:  # These make this pod the owner of the DaskCluster.
                - name: DQUANT_POD_NAME
                  valueFrom: {fieldRef: {fieldPath: metadata.name}}
                - name: DQUANT_POD_UID
                  valueFrom: {fieldRef: {fieldPath: metadata.uid}}
              envFrom:
                - secretRef: {name: dquant-s3, optional: true}
              resources:
                requests: {cpu: 500m, memory: 2Gi}
                limits: {memory: 2Gi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: state, mountPath: /var/lib/dquant}
                - {name: config, mountPath: /etc/dquant, readOnly: true}
                - {name: tmp, mountPath: /tmp}
          volumes:
            - name: state
              persistentVolumeClaim: {claimName: dquant-state}
            - name: config
              configMap: {name: dquant-cluster}
            - name: tmp
              emptyDir: {}
