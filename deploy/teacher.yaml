# A replicated teacher, one GPU a replica. docs/deploying.md has the steps.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tutelage-teacher
spec:
  replicas: 2
  strategy:
    # A surge would wait for a spare GPU.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  progressDeadlineSeconds: 1800
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: tutelage-teacher
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 140  # longer than the pre-stop pause and the server's drain
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: *labels
      containers:
        - name: teacher
          image: registry.example.com/tutelage-teacher-gpu:0.1.0
          # Replicas must be one teacher, so the precision is named. Name a commit as the revision too.
          args:
            - serve
            - distilbert/distilbert-base-uncased-finetuned-sst-2-english
            - --revision=main
            - --host=0.0.0.0
            - --port=8000
            - --device=cuda
            - --precision=fp16
          env:
            - name: TUTELAGE_API_KEY
              valueFrom:
                secretKeyRef: {name: tutelage-teacher, key: api-key}
          ports:
            - {name: http, containerPort: 8000}
          resources:
            requests: {cpu: "4", memory: 8Gi, nvidia.com/gpu: 1}
            limits: {memory: 8Gi, nvidia.com/gpu: 1}
          startupProbe:  # 15 minutes to download and prepare the model
            httpGet: {path: /health/ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 180
          readinessProbe:
            httpGet: {path: /health/ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /health/live, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          lifecycle:
            preStop:  # lets the Service stop sending before the drain starts
              exec: {command: [sleep, "5"]}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /cache}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: cache, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: tutelage-teacher
spec:
  selector:
    app.kubernetes.io/name: tutelage-teacher
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tutelage-teacher
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: tutelage-teacher
