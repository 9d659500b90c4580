groups:
  - name: rhoplan
    rules:
      - alert: RhoplanDown
        expr: up{job="rhoplan"} == 0 or absent(up{job="rhoplan"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A replica cannot be scraped. It is down, or Prometheus has the wrong key.

      - alert: RhoplanServerErrors
        expr: sum by (instance) (rate(rhoplan_requests_total{status="500"}[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: Requests are failing with 500. The log has each cause, under its request id.

      - alert: RhoplanOverloaded
        expr: |
          sum by (instance, route) (rate(rhoplan_requests_total{status="503"}[2m]))
            / sum by (instance, route) (rate(rhoplan_requests_total[2m])) > 0.01
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: Over 1% of requests are refused as overload. Add replicas, or use a cheaper preset.

      # 100 ms is one decision at 10 Hz. Set it to your robots' period.
      - alert: RhoplanPlansSlow
        expr: |
          histogram_quantile(0.99,
            sum by (instance, le) (rate(rhoplan_request_seconds_bucket{route=~"/plan|websocket"}[2m]))) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The p99 of plans is over 100 ms, so robots are acting late.

      - alert: RhoplanPlansCutShort
        # By the baseline's blocks, because a plan that was cut has few of its own.
        expr: |
          sum by (model) (rate(rhoplan_baseline_blocks_total{stopped="deadline"}[5m]))
            / sum by (model) (rate(rhoplan_baseline_blocks_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 10% of plans hit their deadline, so they are worse than calibration measured.

      - alert: RhoplanDeadlinesMissed
        expr: |
          sum by (model) (rate(rhoplan_deadline_misses_total[5m]))
            / sum by (model) (rate(rhoplan_request_blocks_count[5m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of plans are late or cut short. Add cores, use a cheaper planner, or allow more time.

      - alert: RhoplanUnfamiliarStates
        expr: |
          sum by (model) (rate(rhoplan_unfamiliar_total[5m]))
            / sum by (model) (rate(rhoplan_request_blocks_count[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of observations lie outside the model's data. The log names the columns; check their units.

      - alert: RhoplanSurprised
        expr: histogram_quantile(0.5, sum by (model, le) (rate(rhoplan_surprise_bucket[5m]))) > 1.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The model's errors are well above its usual ones, so the robot has changed. Run rhoplan-train improve.

      # One robot in a large fleet is enough, so this is no share.
      - alert: RhoplanSensorFrozen
        expr: sum by (model) (rate(rhoplan_warnings_total{code="stale"}[1m])) > 0
        labels: {severity: critical}
        annotations:
          summary: A robot's reading no longer changes, though it should. The log names the column.

      - alert: RhoplanPlansWarned
        expr: |
          sum by (model, code) (rate(rhoplan_warnings_total{code!~"stale|unfamiliar"}[5m]))
            / on (model) group_left sum by (model) (rate(rhoplan_request_blocks_count[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of plans come with the warning `{{ $labels.code }}`. The log has the names concerned.

      - alert: RhoplanBundleRefused
        expr: rhoplan_refused_bundles > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A bundle does not load, and an older version may still be serving. GET /models says why.

      - alert: RhoplanAutoSavesNothing
        expr: |
          sum by (model) (rate(rhoplan_blocks_total{preset="auto", stopped="done"}[10m]))
            / sum by (model) (rate(rhoplan_baseline_blocks_total{preset="auto", stopped="done"}[10m])) > 0.95
        for: 30m
        labels: {severity: info}
        annotations:
          summary: The auto preset costs as much as full. The model may need calibrating; see GET /diagnose.
