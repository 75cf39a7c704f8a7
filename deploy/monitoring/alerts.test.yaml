# promtool test rules alerts.test.yaml
# Each test has a case that must fire, and a near miss that must not.

rule_files: [alerts.yaml]

tests:
  - name: a broker that is gone, and one that is restarted
    interval: 1m
    input_series:
      - { series: 'up{job="warren", instance="a"}', values: 1 0x9 }
      - { series: 'up{job="warren", instance="b"}', values: 1 1 1 0 1x6 }
      - { series: 'up{job="other", instance="c"}', values: 0x10 }
      - { series: 'warren_uptime_seconds{job="warren", instance="a"}', values: 900 20 80 _ 30 5 }
      - { series: 'warren_uptime_seconds{job="warren", instance="b"}', values: 900 960 1020 _ 30 90 }
    promql_expr_test:
      - expr: &firing count by (alertname, instance, resource, kind) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples:
          - { labels: '{alertname="WarrenDown", instance="a"}', value: 1 }
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - { labels: '{alertname="WarrenDown", instance="a"}', value: 1 }
          - { labels: '{alertname="WarrenRestarting", instance="a"}', value: 1 }

  - name: a lasting alarm, and a brief one
    interval: 1m
    input_series:
      - { series: 'warren_alarm{instance="a", resource="disk"}', values: 0 1x9 }
      - { series: 'warren_alarm{instance="a", resource="memory"}', values: 0 0 0 0 1 0 }
    alert_rule_test:
      - alertname: WarrenPublishersHeld
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, resource: disk }
            exp_annotations:
              summary: a holds publishers for want of disk.
              description: Find the backlog with "warren queues". Consume or purge it, or give the broker more room.

  - name: resources that run out, and ones that do not
    interval: 1m
    input_series:
      - { series: 'warren_message_memory_bytes{instance="a"}', values: 90x60 }
      - { series: 'warren_message_memory_bytes{instance="b"}', values: 70x60 }
      - { series: 'warren_message_memory_limit_bytes{instance="a"}', values: 100x60 }
      - { series: 'warren_message_memory_limit_bytes{instance="b"}', values: 100x60 }
      - { series: 'warren_open_files{instance="a"}', values: 900x60 }
      - { series: 'warren_open_files{instance="b"}', values: 700x60 }
      - { series: 'warren_open_files_limit{instance="a"}', values: 1024x60 }
      - { series: 'warren_open_files_limit{instance="b"}', values: 1024x60 }
      - { series: 'warren_disk_free_bytes{instance="a"}', values: 20000-100x60 }
      - { series: 'warren_disk_free_bytes{instance="b"}', values: 20000-10x60 }
      - { series: 'warren_disk_free_bytes{instance="c"}', values: 200x60 }
      - { series: 'warren_disk_free_limit_bytes{instance="a"}', values: 128x60 }
      - { series: 'warren_disk_free_limit_bytes{instance="b"}', values: 128x60 }
      - { series: 'warren_disk_free_limit_bytes{instance="c"}', values: 128x60 }
    promql_expr_test:
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - { labels: '{alertname="WarrenMemoryHigh", instance="a"}', value: 1 }
          - { labels: '{alertname="WarrenOpenFilesHigh", instance="a"}', value: 1 }
          - { labels: '{alertname="WarrenDiskFilling", instance="a"}', value: 1 }
          - { labels: '{alertname="WarrenDiskFilling", instance="c"}', value: 1 }

  - name: lasting trouble with traffic, and bursts
    interval: 1m
    input_series:
      - { series: 'warren_messages_ready{job="bad", instance="a"}', values: 100000+1000x60 }
      - { series: 'warren_messages_ready{job="bad", instance="b"}', values: 100000+1000x60 }
      - { series: 'warren_messages_ready{job="burst", instance="a"}', values: 0x10 500000x50 }
      - { series: 'warren_messages_ready{job="small", instance="a"}', values: 60000+10x60 }
      - { series: 'warren_messages_ready{job="small", instance="b"}', values: 60000+10x60 }
      - { series: 'warren_messages_refused_total{job="bad"}', values: 0+1x60 }
      - { series: 'warren_messages_refused_total{job="burst"}', values: 0x37 900x20 }
      - { series: 'warren_logins_refused_total{job="bad"}', values: 0+120x60 }
      - { series: 'warren_logins_refused_total{job="small"}', values: 0+6x60 }
      - { series: 'warren_links{job="bad", kind="shovel", state="down"}', values: 0x35 1 0 1 0 1 0 1 }
      - { series: 'warren_links{job="bad", kind="shovel", state="starting"}', values: 0x35 0 1 0 1 0 1 0 }
      - { series: 'warren_links{job="burst", kind="shovel", state="down"}', values: 0x39 1 1 1 }
      - { series: 'warren_links{job="small", kind="bridge", state="running"}', values: 1x60 }
    promql_expr_test:
      - expr: &by-job count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 42m
        exp_samples:
          - { labels: '{alertname="WarrenBacklogGrowing", job="bad"}', value: 1 }
          - { labels: '{alertname="WarrenMessagesRefused", job="bad"}', value: 1 }
          - { labels: '{alertname="WarrenLoginsRefused", job="bad"}', value: 1 }
          - { labels: '{alertname="WarrenLinkNotRunning", job="bad"}', value: 1 }

  - name: a node that is cut off, and a cluster without a majority
    interval: 1m
    input_series:
      - { series: 'warren_cluster_groups_without_leader{job="cut", instance="a"}', values: 0x20 }
      - { series: 'warren_cluster_groups_without_leader{job="cut", instance="c"}', values: 11x20 }
      - { series: 'warren_cluster_groups_short_of_replicas{job="cut", instance="a"}', values: 11x20 }
      - { series: 'warren_cluster_groups_short_of_replicas{job="cut", instance="c"}', values: 11x20 }
      - { series: 'warren_cluster_nodes{job="cut", instance="a", state="down"}', values: 1x20 }
      - { series: 'warren_cluster_nodes{job="cut", instance="c", state="down"}', values: 2x20 }
      - { series: 'warren_cluster_ready{job="cut", instance="a"}', values: 1x20 }
      - { series: 'warren_cluster_ready{job="cut", instance="c"}', values: 0x20 }
      - { series: 'warren_cluster_groups_without_leader{job="lost", instance="a"}', values: 11x20 }
      - { series: 'warren_cluster_groups_short_of_replicas{job="upgrade", instance="a"}', values: 0x12 11x7 }
      - { series: 'warren_cluster_nodes{job="upgrade", instance="a", state="down"}', values: 0x18 1 1 }
      - { series: 'warren_cluster_ready{job="upgrade", instance="a"}', values: 1x18 0 0 }
    promql_expr_test:
      - expr: *by-job
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="WarrenNodeDown", job="cut"}', value: 1 }
          - { labels: '{alertname="WarrenNodeNotReady", job="cut"}', value: 1 }
          - { labels: '{alertname="WarrenReplicasShort", job="cut"}', value: 1 }
          - { labels: '{alertname="WarrenGroupWithoutLeader", job="lost"}', value: 1 }
