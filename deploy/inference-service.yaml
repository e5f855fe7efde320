apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: minilm
spec:
  predictor:
    minReplicas: 2
    model:
      runtime: luffer
      modelFormat: { name: onnx }
      protocolVersion: v2
      # A folder that holds one model.
      storageUri: s3://models/minilm
      env:
        - { name: LUFFER_CACHE_REMOTE, value: s3://models/code }
      envFrom:
        # It has LUFFER_CACHE_KEY, AWS_REGION, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
        - secretRef: { name: luffer-fleet }
