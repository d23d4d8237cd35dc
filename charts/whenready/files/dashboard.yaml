# A Grafana dashboard. The chart turns it into JSON.
uid: whenready
title: whenready
tags: [whenready]
schemaVersion: 39
refresh: 30s
time: {from: now-6h, to: now}
templating:
  list:
    - {name: datasource, label: Data source, type: datasource, query: prometheus}
    - name: job
      label: Operator
      type: query
      datasource: {type: prometheus, uid: $datasource}
      query: label_values(whenready_leader, job)
      refresh: 2
      includeAll: true
      multi: true
panels:
  - title: Active operators
    type: stat
    gridPos: {x: 0, "y": 0, w: 6, h: 4}
    datasource: {type: prometheus, uid: $datasource}
    targets:
      - refId: A
        expr: sum(whenready_leader{job=~"$job"})
        instant: true
  - title: Targets that are not ready
    type: stat
    gridPos: {x: 6, "y": 0, w: 6, h: 4}
    datasource: {type: prometheus, uid: $datasource}
    targets:
      - refId: A
        expr: sum(whenready_resources{job=~"$job",kind="ClusterTarget",reason!="Connected"}) or vector(0)
        instant: true
  - title: Manifests that are not ready
    type: stat
    gridPos: {x: 12, "y": 0, w: 6, h: 4}
    datasource: {type: prometheus, uid: $datasource}
    targets:
      - refId: A
        expr: sum(whenready_resources{job=~"$job",kind="ManagedManifest",reason!="Ready"}) or vector(0)
        instant: true
  - title: Credentials that expire soon
    type: stat
    gridPos: {x: 18, "y": 0, w: 6, h: 4}
    datasource: {type: prometheus, uid: $datasource}
    targets:
      - refId: A
        expr: sum(whenready_credentials_expiring{job=~"$job"})
        instant: true
  - title: Targets by reason
    type: timeseries
    gridPos: {x: 0, "y": 4, w: 8, h: 8}
    datasource: {type: prometheus, uid: $datasource}
    targets:
      - refId: A
        expr: sum by (reason) (whenready_resources{job=~"$job",kind="ClusterTarget"}) > 0
        legendFormat: "{{reason}}"
  - title: Manifests by reason
    type: timeseries
    gridPos: {x: 8, "y": 4, w: 8, h: 8}
    datasource: {type: prometheus, uid: $datasource}
    targets:
      - refId: A
        expr: sum by (reason) (whenready_resources{job=~"$job",kind="ManagedManifest"}) > 0
        legendFormat: "{{reason}}"
  - title: Deliveries by reason
    type: timeseries
    gridPos: {x: 16, "y": 4, w: 8, h: 8}
    datasource: {type: prometheus, uid: $datasource}
    targets:
      - refId: A
        expr: sum by (reason) (whenready_resources{job=~"$job",kind="Delivery"}) > 0
        legendFormat: "{{reason}}"
  - title: What is not ready on each target
    description: This needs the chart value targetMetrics.
    type: table
    gridPos: {x: 0, "y": 12, w: 12, h: 8}
    datasource: {type: prometheus, uid: $datasource}
    targets:
      - refId: A
        expr: sum by (target_namespace, target, kind, reason) (whenready_target_resources{job=~"$job",reason!~"Connected|Ready"})
        instant: true
        format: table
    transformations: [{id: organize, options: {excludeByName: {Time: true}}}]
  - title: Time until credentials expire
    description: This needs the chart value targetMetrics.
    type: table
    gridPos: {x: 12, "y": 12, w: 12, h: 8}
    datasource: {type: prometheus, uid: $datasource}
    fieldConfig: {defaults: {unit: s}}
    targets:
      - refId: A
        expr: bottomk(20, min by (target_namespace, target) (whenready_target_credentials_expiry_timestamp_seconds{job=~"$job"}) - time())
        instant: true
        format: table
    transformations: [{id: organize, options: {excludeByName: {Time: true}}}]
  - title: Operations on objects
    type: timeseries
    gridPos: {x: 0, "y": 20, w: 8, h: 8}
    datasource: {type: prometheus, uid: $datasource}
    fieldConfig: {defaults: {unit: ops}}
    targets:
      - refId: A
        expr: sum by (operation) (rate(whenready_objects_total{job=~"$job"}[$__rate_interval]))
        legendFormat: "{{operation}}"
  - title: Rollouts in the last hour
    type: timeseries
    gridPos: {x: 8, "y": 20, w: 8, h: 8}
    datasource: {type: prometheus, uid: $datasource}
    targets:
      - refId: A
        expr: sum by (event) (increase(whenready_rollouts_total{job=~"$job"}[1h]))
        legendFormat: "{{event}}"
  - title: Chart renders
    type: timeseries
    gridPos: {x: 16, "y": 20, w: 8, h: 8}
    datasource: {type: prometheus, uid: $datasource}
    fieldConfig: {defaults: {unit: ops}}
    targets:
      - refId: A
        expr: sum by (result) (rate(whenready_renders_total{job=~"$job"}[$__rate_interval]))
        legendFormat: "{{result}}"
  - title: Reconcile duration, 99th percentile
    type: timeseries
    gridPos: {x: 0, "y": 28, w: 12, h: 8}
    datasource: {type: prometheus, uid: $datasource}
    fieldConfig: {defaults: {unit: s}}
    targets:
      - refId: A
        expr: histogram_quantile(0.99, sum by (kind, le) (rate(whenready_reconcile_duration_seconds_bucket{job=~"$job"}[$__rate_interval])))
        legendFormat: "{{kind}}"
  - title: Reconcile errors
    type: timeseries
    gridPos: {x: 12, "y": 28, w: 12, h: 8}
    datasource: {type: prometheus, uid: $datasource}
    fieldConfig: {defaults: {unit: ops}}
    targets:
      - refId: A
        expr: sum by (kind) (rate(whenready_reconcile_errors_total{job=~"$job"}[$__rate_interval]))
        legendFormat: "{{kind}}"
