# A cluster of three. Set the image below, and then, in any namespace:
#
#   kubectl create secret generic warren \
#     --from-literal=admin-password="$(openssl rand -hex 16)" \
#     --from-literal=cluster-secret="$(openssl rand -hex 32)"
#   kubectl apply --filename warren.yaml

# For clients: it leads only to nodes that are ready.
apiVersion: v1
kind: Service
metadata:
  name: warren
  labels: { app.kubernetes.io/name: warren }
spec:
  selector: { app.kubernetes.io/name: warren }
  ports:
    - { name: amqp, port: 5672, targetPort: amqp }
    - { name: mqtt, port: 1883, targetPort: mqtt }
    - { name: stomp, port: 61613, targetPort: stomp }
    - { name: http, port: 15672, targetPort: http }
    - { name: ws, port: 15674, targetPort: ws }
    - { name: ws-mqtt, port: 15675, targetPort: ws-mqtt }
---
# Gives each node its host name.
apiVersion: v1
kind: Service
metadata:
  name: warren-nodes
  labels: { app.kubernetes.io/name: warren }
spec:
  clusterIP: None
  # No node is ready before it has found the others.
  publishNotReadyAddresses: true
  selector: { app.kubernetes.io/name: warren }
  ports:
    - { name: cluster, port: 7001, targetPort: cluster }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: warren
  labels: { app.kubernetes.io/name: warren }
spec:
  # A change takes "warren cluster add" or "remove" too; see docs/deploy.md.
  replicas: 3
  serviceName: warren-nodes
  # In order, the first would wait for ever for a majority.
  podManagementPolicy: Parallel
  # A node is ready before its replicas have caught up, so an update leaves it time for that.
  minReadySeconds: 30
  selector:
    matchLabels: { app.kubernetes.io/name: warren }
  template:
    metadata:
      labels: { app.kubernetes.io/name: warren }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "15672"
    spec:
      automountServiceAccountToken: false
      # Those variables would start with WARREN_, as settings do.
      enableServiceLinks: false
      # On SIGTERM a node hands on the groups that it leads.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      # Two nodes on one machine would be lost together. To try it on fewer than three, take this out.
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: { app.kubernetes.io/name: warren }
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: topology.kubernetes.io/zone
                labelSelector:
                  matchLabels: { app.kubernetes.io/name: warren }
      containers:
        - name: warren
          # Build it with deploy/Dockerfile, push it to your registry, and name it here.
          image: warren:0.1.0
          args:
            - serve
            - --cluster=0.0.0.0:7001
            - --cluster-secret-file=/etc/warren/cluster-secret
            - --peer=warren-0=warren-0.warren-nodes:7001
            - --peer=warren-1=warren-1.warren-nodes:7001
            - --peer=warren-2=warren-2.warren-nodes:7001
          env:
            - name: WARREN_NODE
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            - { name: WARREN_LOG_FORMAT, value: json }
            # guest cannot log in from outside the pod.
            - { name: WARREN_ADMIN_USER, value: admin }
            - name: WARREN_ADMIN_PASSWORD
              valueFrom:
                secretKeyRef: { name: warren, key: admin-password }
            # For: kubectl exec warren-0 -- warren cluster status
            - { name: WARREN_USER, value: admin }
            - name: WARREN_PASSWORD
              valueFrom:
                secretKeyRef: { name: warren, key: admin-password }
          ports:
            - { name: amqp, containerPort: 5672 }
            - { name: mqtt, containerPort: 1883 }
            - { name: stomp, containerPort: 61613 }
            - { name: http, containerPort: 15672 }
            - { name: ws, containerPort: 15674 }
            - { name: ws-mqtt, containerPort: 15675 }
            - { name: cluster, containerPort: 7001 }
          # It listens only once it has read its data folder.
          startupProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 300
          # Not /ready: a restart does nothing for a node that lacks a majority.
          livenessProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # An election fails /ready on every node for a moment, which must not empty the Service.
          readinessProbe:
            httpGet: { path: /ready, port: http }
            periodSeconds: 3
            timeoutSeconds: 3
            failureThreshold: 3
          # max_memory is 40% of the limit. A limit on CPU would stall the nodes' heartbeats.
          resources:
            requests: { cpu: 500m, memory: 1Gi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /var/lib/warren }
            - { name: secret, mountPath: /etc/warren, readOnly: true }
      volumes:
        - name: secret
          secret:
            secretName: warren
            defaultMode: 0440
            items: [{ key: cluster-secret, path: cluster-secret }]
  # Never restore one of these from a snapshot; see docs/cluster.md.
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 20Gi }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: warren
  labels: { app.kubernetes.io/name: warren }
spec:
  # A group has three replicas however many nodes there are.
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: warren }
---
# Only nodes may reach the port for nodes. A listener that you add, such as one with TLS, needs its port here.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: warren
  labels: { app.kubernetes.io/name: warren }
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: warren }
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: 5672 }, { port: 1883 }, { port: 61613 }, { port: 15672 }, { port: 15674 }, { port: 15675 }]
    - ports: [{ port: 7001 }]
      from:
        - podSelector:
            matchLabels: { app.kubernetes.io/name: warren }
