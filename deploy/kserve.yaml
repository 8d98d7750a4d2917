# kubectl create secret generic fusewire --from-literal=api-key="$(openssl rand -hex 24)"
# kubectl apply -f deploy/kserve.yaml
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: fusewire
spec:
  protocolVersions: [v2]
  supportedModelFormats:
    - {name: onnx, version: "1"}
  containers:
    - name: kserve-container
      image: registry.example.com/fusewire:0.1.0
      ports:
        - {containerPort: 8080, protocol: TCP}
      env:
        - name: FUSEWIRE_API_KEY
          valueFrom:
            secretKeyRef: {name: fusewire, key: api-key}
        - {name: FUSEWIRE_PORT, value: "8080"}
        - {name: FUSEWIRE_MODELS, value: /mnt/models}
      resources:
        requests: {cpu: "2", memory: 4Gi}
        limits: {cpu: "2", memory: 4Gi}
      livenessProbe:
        httpGet: {path: /v2/health/live, port: 8080}
        initialDelaySeconds: 60
        timeoutSeconds: 5
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
        periodSeconds: 2
      securityContext:
        runAsNonRoot: true
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: data, mountPath: /data}
        - {name: scratch, mountPath: /tmp}
  volumes:
    - {name: data, emptyDir: {}}
    - {name: scratch, emptyDir: {}}
---
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: resnet
spec:
  predictor:
    model:
      runtime: fusewire
      protocolVersion: v2
      modelFormat: {name: onnx}
      storageUri: s3://your-bucket/resnet  # A model is named by its file: resnet.onnx is /v2/models/resnet.
