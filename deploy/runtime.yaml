apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: luffer
spec:
  annotations:
    prometheus.kserve.io/path: /metrics
    prometheus.kserve.io/port: "8080"
  supportedModelFormats:
    - { name: onnx, version: "1" }
    - { name: tensorflow, version: "1" }
    - { name: tensorflow, version: "2" }
    - { name: tflite, version: "1" }
    - { name: stablehlo, version: "1" }
  protocolVersions: [v2, grpc-v2]
  containers:
    - name: kserve-container
      # Where you have pushed the image of the Containerfile.
      image: registry.example.com/luffer:latest
      args:
        - serve
        - /mnt/models
        - --name={{.Name}}
        - --http=0.0.0.0:8080
        - --grpc=0.0.0.0:8081
        - --cache-dir=/tmp/luffer
      readinessProbe:
        httpGet: { path: /v2/health/ready, port: 8080 }
        periodSeconds: 1
      resources:
        requests: { cpu: "2", memory: 1Gi }
        limits: { cpu: "2", memory: 4Gi }
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: { drop: [ALL] }
        runAsNonRoot: true
