# Prometheus's rules for /metrics. They take one job for each broker or cluster, with a name that starts with "warren".

groups:
  - name: warren
    rules:
      - alert: WarrenDown
        expr: up{job=~"warren.*"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer."
          description: See whether it runs. If it has refused to start, the last line of its log says why.

      - alert: WarrenRestarting
        expr: resets(warren_uptime_seconds[30m]) >= 3
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps restarting."
          description: Look for a failed disk in its log, and for a lack of memory in the kernel's.

      - alert: WarrenPublishersHeld
        # An average, since the memory alarm comes and goes as publishers are released.
        expr: avg_over_time(warren_alarm[2m]) > 0.5
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} holds publishers for want of {{ $labels.resource }}."
          description: Find the backlog with "warren queues". Consume or purge it, or give the broker more room.

      - alert: WarrenMemoryHigh
        expr: warren_message_memory_bytes / warren_message_memory_limit_bytes > 0.8
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Messages take {{ $value | humanizePercentage }} of max_memory on {{ $labels.instance }}."
          description: Publishers are held at 100%. Look for consumers that take much and acknowledge little.

      - alert: WarrenDiskFilling
        expr: |
          warren_disk_free_bytes < 2 * warren_disk_free_limit_bytes
          or predict_linear(warren_disk_free_bytes[1h], 4 * 3600) < warren_disk_free_limit_bytes
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The disk of {{ $labels.instance }} is nearly full, or will be within 4 hours."
          description: Publishers are held at min_free_disk. Find the backlog with "warren queues", or grow the volume.

      - alert: WarrenOpenFilesHigh
        expr: warren_open_files / warren_open_files_limit > 0.8
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its file descriptors."
          description: New connections wait at 100%. Raise the hard limit, or find the client that leaks connections.

      - alert: WarrenBacklogGrowing
        # Every node reports the whole cluster's queues. Both ranges must rise, or one burst would count.
        expr: |
          max by (job) (warren_messages_ready) > 100000
          and max by (job) (deriv(warren_messages_ready[30m])) > 0
          and max by (job) (deriv(warren_messages_ready[5m])) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanize }} messages wait in {{ $labels.job }}, and their number keeps growing."
          description: Find the queue with "warren queues". Its consumers are missing or too slow.

      - alert: WarrenMessagesRefused
        expr: sum by (job) (rate(warren_messages_refused_total[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Queues in {{ $labels.job }} keep refusing messages."
          description: The command "warren undelivered" names them, with the reasons.

      - alert: WarrenLoginsRefused
        expr: sum by (job) (rate(warren_logins_refused_total[5m])) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} refuses {{ $value | humanize }} logins a second."
          description: The log has the addresses. A password or a token has expired, or somebody is guessing.

      - alert: WarrenLinkNotRunning
        # Summed, since a link that keeps trying goes from one of these states to another.
        expr: sum by (job, kind) (warren_links{state=~"starting|blocked|down"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A link of the kind {{ $labels.kind }} in {{ $labels.job }} carries nothing."
          description: The command "warren links" names it, with its last error.

  - name: warren-cluster
    rules:
      - alert: WarrenGroupWithoutLeader
        # The minimum, since a node that is cut off sees no leaders while the others serve on.
        expr: min by (job) (warren_cluster_groups_without_leader) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Queues in {{ $labels.job }} are out of service. Groups without a leader: {{ $value }}."
          description: Bring back the nodes that "warren cluster status" shows as down. Do not empty their folders.

      - alert: WarrenNodeDown
        expr: max by (job) (warren_cluster_nodes{state="down"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A node of {{ $labels.job }} is down, or cut off from another."
          description: The command "warren cluster status" names it. One more loss can put queues out of service.

      - alert: WarrenNodeNotReady
        expr: warren_cluster_ready == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} runs, but is not ready for clients."
          description: Its /ready gives the reason. A drained node stays so until it is restarted.

      - alert: WarrenReplicasShort
        expr: min by (job) (warren_cluster_groups_short_of_replicas) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Queues in {{ $labels.job }} have too few copies. Groups that lack one: {{ $value }}."
          description: Restart no other node until "warren cluster status" shows every group in sync.
