apiVersion: apps/v1
kind: Deployment
metadata: {name: gateway, namespace: toolscore}
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: toolscore}
  template:
    metadata:
      labels: {app.kubernetes.io/name: toolscore}
      annotations: {workspace-image: toolscore}
    spec:
      serviceAccountName: gateway
      enableServiceLinks: false
      terminationGracePeriodSeconds: 75 # the notice and the drain, and time to store the last records
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: toolscore}
      containers:
        - name: gateway
          image: toolscore
          args:
            - launch
            - --config=/etc/toolscore/mcp_servers.json
            - --host=0.0.0.0
            - --allow-host=toolscore.toolscore
            - --allow-host=toolscore.toolscore.svc
            - --allow-host=toolscore.toolscore.svc.cluster.local
            - --replica-address=$(POD_IP):8766
            - --drain-notice=5
            - --drain=60
            - --log-format=json
          env:
            # Without it, a replica whose database is behind a sidecar would tell the others to use 127.0.0.1.
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: WORKSPACE_IMAGE
              valueFrom: {fieldRef: {fieldPath: "metadata.annotations['workspace-image']"}}
            - {name: HOME, value: /data}
            - {name: TOOLSCORE_HOME, value: /data/toolscore}
            - name: TOOLSCORE_DATABASE_URL
              valueFrom: {secretKeyRef: {name: toolscore, key: database-url}}
            - name: TOOLSCORE_SECRET_KEY
              valueFrom: {secretKeyRef: {name: toolscore, key: secret-key}}
            - name: TOOLSCORE_KEY
              valueFrom: {secretKeyRef: {name: toolscore, key: key}}
            - name: TOOLSCORE_ADMIN_TOKEN
              valueFrom: {secretKeyRef: {name: toolscore, key: admin-token}}
          ports:
            - {name: http, containerPort: 8765}
            - {name: replicas, containerPort: 8766}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 600 # a migration may take long
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: manifest, mountPath: /etc/toolscore, readOnly: true}
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: manifest, configMap: {name: manifest}}
        - {name: data, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata: {name: toolscore, namespace: toolscore}
spec:
  selector: {app.kubernetes.io/name: toolscore}
  ports:
    - {name: http, port: 8765, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: gateway, namespace: toolscore}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: toolscore}
