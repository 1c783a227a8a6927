# An agent that listens only on loopback, with the gateway as a native sidecar in front. Needs Kubernetes 1.30.
# Change the two images, the issuer and `public_url`, and make your agent listen on 127.0.0.1:8000.
apiVersion: v1
kind: ConfigMap
metadata:
  name: agent-gateway
data:
  config.yaml: |
    listen: 0.0.0.0:8080
    admin: {listen: "0.0.0.0:9090"}  # probes come to the pod's address, not to loopback
    public_url: https://agent.example.com
    state_dir: /var/lib/a2a-gateway
    shutdown: {delay: 0, drain: 5}   # a sidecar gets SIGTERM only when the agent has gone
    auth:
      issuers:
        - issuer: https://id.example.com/realms/main
          audience: a2a-gateway
    agents:
      agent:
        url: http://127.0.0.1:8000/
        scopes: [agent.ask]
---
# Who owns which task. For more than one replica, configure `redis` and remove this claim.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: agent-gateway
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: agent
spec:
  replicas: 1
  strategy: {type: Recreate}  # one process at a time may have the SQLite file
  selector:
    matchLabels: {app.kubernetes.io/name: agent}
  template:
    metadata:
      labels: {app.kubernetes.io/name: agent}
    spec:
      terminationGracePeriodSeconds: 60  # the agent's sleep and shutdown, then the gateway's drain
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: gateway
          image: a2a-gateway:0.3.0
          restartPolicy: Always  # makes it a sidecar: it starts before the agent and stops after it
          args: [serve, --config, /etc/a2a-gateway/config.yaml]
          ports:
            - {name: http, containerPort: 8080}
            - {name: admin, containerPort: 9090}
          # None of these depends on the agent, which starts only once the first has passed.
          startupProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 2Gi}
          securityContext:
            runAsUser: 10001
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: gateway-config, mountPath: /etc/a2a-gateway, readOnly: true}
            - {name: gateway-state, mountPath: /var/lib/a2a-gateway}
      containers:
        - name: agent
          image: your-agent:1.0.0
          securityContext:  # as the `restricted` Pod Security level demands
            runAsUser: 10002  # any user but root that your image can run as
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          # The kubelet cannot reach loopback. To keep calls away until the agent is up, give it an `exec` readiness probe.
          lifecycle:
            preStop:
              sleep: {seconds: 30}  # the real drain: the Service sends no new calls, and open ones finish
      volumes:
        - name: gateway-config
          configMap: {name: agent-gateway}
        - name: gateway-state
          persistentVolumeClaim: {claimName: agent-gateway}
---
apiVersion: v1
kind: Service
metadata:
  name: agent
spec:
  selector: {app.kubernetes.io/name: agent}
  ports:
    - {name: http, port: 80, targetPort: 8080}
