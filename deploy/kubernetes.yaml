# kubectl create secret generic rhoplan --from-literal=api-key=...
# Set `image` to where you pushed it, then:  kubectl apply -f deploy/kubernetes.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rhoplan
  labels: {app.kubernetes.io/name: rhoplan}
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: rhoplan}
  template:
    metadata:
      labels: {app.kubernetes.io/name: rhoplan}
    spec:
      # Otherwise the Service below would set RHOPLAN_PORT=tcp://..., which the server reads as its own setting.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: rhoplan
          image: registry.example.com/rhoplan:0.1.0
          ports:
            - {name: http, containerPort: 8000}
          env:
            - name: RHOPLAN_API_KEY
              valueFrom:
                secretKeyRef: {name: rhoplan, key: api-key}
          resources:
            # A whole core, reserved: a fraction is throttled in the middle of a plan. Threads follow this limit.
            requests: {cpu: "1", memory: 1Gi}
            limits: {cpu: "1", memory: 1Gi}
          # A new pod compiles its kernels before it listens.
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 2
          lifecycle:
            # Requests keep arriving for a moment after a pod is told to stop, until every proxy has heard.
            preStop:
              exec: {command: [sleep, "5"]}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: kernels, mountPath: /var/cache/rhoplan}
            # Mount a volume of your own bundles at /models, read-only.
      volumes:
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 64Mi}
        # It outlasts a container, so a restart does not compile again.
        - name: kernels
          emptyDir: {sizeLimit: 64Mi}
---
apiVersion: v1
kind: Service
metadata:
  name: rhoplan
  labels: {app.kubernetes.io/name: rhoplan}
spec:
  selector: {app.kubernetes.io/name: rhoplan}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: rhoplan
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: rhoplan}
