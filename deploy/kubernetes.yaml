# kubectl create secret generic fusewire --from-literal=api-key="$(openssl rand -hex 24)"
# kubectl apply -f deploy/kubernetes.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fusewire
spec:
  replicas: 2
  selector:
    matchLabels: {app: fusewire}
  template:
    metadata:
      labels: {app: fusewire}
    spec:
      enableServiceLinks: false  # Kubernetes would set FUSEWIRE_PORT to the Service's URL.
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 75
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: fusewire
          image: registry.example.com/fusewire:0.1.0
          ports:
            - {name: http, containerPort: 8000}
          env:
            - name: FUSEWIRE_API_KEY
              valueFrom:
                secretKeyRef: {name: fusewire, key: api-key}
            - {name: FUSEWIRE_STORE, value: /store}
            - {name: FUSEWIRE_DRAIN_DELAY_S, value: "5"}
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {cpu: "2", memory: 4Gi}  # For a GPU, add nvidia.com/gpu: 1.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: store, mountPath: /store}
            - {name: cache, mountPath: /data}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: store
          persistentVolumeClaim: {claimName: fusewire-store}
        - {name: cache, emptyDir: {}}
        - {name: scratch, emptyDir: {}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: fusewire-store
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 64Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: fusewire
spec:
  selector: {app: fusewire}
  sessionAffinity: ClientIP  # A context lives in one pod.
  ports:
    - {name: http, port: 8000, targetPort: http}
