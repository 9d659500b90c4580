# For `promtool test rules`. Each alert fires for its fault alone, and a healthy server raises none.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 30s

tests:
  - name: healthy
    interval: 30s
    input_series:
      - &up {series: 'up{job="rhoplan", instance="a"}', values: 1x90}
      - &served {series: 'rhoplan_requests_total{instance="a", model="m", route="/plan", status="200"}', values: 0+1000x90}
      - {series: 'rhoplan_requests_total{instance="a", route="/plan", status="503"}', values: 0+5x90}
      - {series: 'rhoplan_requests_total{instance="a", route="/plan", status="500"}', values: 0x90}
      - {series: 'rhoplan_request_seconds_bucket{instance="a", route="/plan", le="0.05"}', values: 0+995x90}
      - &by_one_second {series: 'rhoplan_request_seconds_bucket{instance="a", route="/plan", le="1.0"}', values: 0+1000x90}
      - &ever {series: 'rhoplan_request_seconds_bucket{instance="a", route="/plan", le="+Inf"}', values: 0+1000x90}
      - {series: 'rhoplan_blocks_total{model="m", preset="auto", stopped="done"}', values: 0+300x90}
      - &baseline {series: 'rhoplan_baseline_blocks_total{model="m", preset="auto", stopped="done"}', values: 0+1000x90}
      - {series: 'rhoplan_baseline_blocks_total{model="m", preset="auto", stopped="deadline"}', values: 0+50x90}
      - {series: 'rhoplan_refused_bundles{instance="a"}', values: 0x90}
      - &plans {series: 'rhoplan_request_blocks_count{model="m"}', values: 0+1000x90}
      - {series: 'rhoplan_deadline_misses_total{model="m"}', values: 0+5x90}
      - {series: 'rhoplan_unfamiliar_total{model="m"}', values: 0+20x90}
      - {series: 'rhoplan_warnings_total{model="m", code="stale"}', values: 3x90}
      - {series: 'rhoplan_warnings_total{model="m", code="stuck"}', values: 0+30x90}
      - {series: 'rhoplan_warnings_total{model="m", code="broken"}', values: 0+30x90}
      # A median of 1.3, the most that an unchanged robot shows.
      - {series: 'rhoplan_surprise_bucket{model="m", le="1.3"}', values: 0+500x90}
      - {series: 'rhoplan_surprise_bucket{model="m", le="1.5"}', values: 0+600x90}
      - {series: 'rhoplan_surprise_bucket{model="m", le="2.0"}', values: 0+800x90}
      - &any_surprise {series: 'rhoplan_surprise_bucket{model="m", le="+Inf"}', values: 0+1000x90}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 40m, exp_samples: []}

  - name: down
    interval: 30s
    input_series:
      - {series: 'up{job="rhoplan", instance="a"}', values: 0x90}
    promql_expr_test:
      - &firing
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: [{labels: '{alertname="RhoplanDown"}', value: 1}]

  - name: no replica is known
    interval: 30s
    input_series:
      - {series: 'up{job="other"}', values: 1x90}
    promql_expr_test: [*firing]

  - name: server errors
    interval: 30s
    input_series:
      - *up
      - *served
      - {series: 'rhoplan_requests_total{instance="a", route="/plan", status="500"}', values: 0+1x90}
    promql_expr_test:
      - {<<: *firing, exp_samples: [{labels: '{alertname="RhoplanServerErrors"}', value: 1}]}

  - name: a model's first server error, from the zero that the server declares
    interval: 30s
    input_series:
      - *up
      - {series: 'rhoplan_requests_total{instance="a", model="m", route="/plan", status="500"}', values: 0x76 1x13}
    promql_expr_test:
      - {<<: *firing, exp_samples: [{labels: '{alertname="RhoplanServerErrors"}', value: 1}]}

  - name: overload
    interval: 30s
    input_series:
      - *up
      - *served
      - {series: 'rhoplan_requests_total{instance="a", route="/plan", status="503"}', values: 0+20x90}
    promql_expr_test:
      - {<<: *firing, exp_samples: [{labels: '{alertname="RhoplanOverloaded"}', value: 1}]}

  - name: slow plans
    interval: 30s
    input_series:
      - *up
      - {series: 'rhoplan_request_seconds_bucket{instance="a", route="/plan", le="0.05"}', values: 0+950x90}
      - *by_one_second
      - *ever
    promql_expr_test:
      - {<<: *firing, exp_samples: [{labels: '{alertname="RhoplanPlansSlow"}', value: 1}]}

  - name: deadlines
    interval: 30s
    input_series:
      - *up
      - *baseline
      - {series: 'rhoplan_baseline_blocks_total{model="m", preset="auto", stopped="deadline"}', values: 0+200x90}
    promql_expr_test:
      - {<<: *firing, exp_samples: [{labels: '{alertname="RhoplanPlansCutShort"}', value: 1}]}

  - name: missed deadlines
    interval: 30s
    input_series:
      - *up
      - *plans
      - {series: 'rhoplan_deadline_misses_total{model="m"}', values: 0+20x90}
    promql_expr_test:
      - {<<: *firing, exp_samples: [{labels: '{alertname="RhoplanDeadlinesMissed"}', value: 1}]}

  - name: a robot outside its model's data
    interval: 30s
    input_series:
      - *up
      - *plans
      - {series: 'rhoplan_unfamiliar_total{model="m"}', values: 0+100x90}
      - {series: 'rhoplan_warnings_total{model="m", code="unfamiliar"}', values: 0+100x90}
    promql_expr_test:
      - {<<: *firing, exp_samples: [{labels: '{alertname="RhoplanUnfamiliarStates"}', value: 1}]}

  - name: a robot that has changed, with a median surprise of 1.75
    interval: 30s
    input_series:
      - *up
      - {series: 'rhoplan_surprise_bucket{model="m", le="1.3"}', values: 0+250x90}
      - {series: 'rhoplan_surprise_bucket{model="m", le="1.5"}', values: 0+350x90}
      - {series: 'rhoplan_surprise_bucket{model="m", le="2.0"}', values: 0+650x90}
      - *any_surprise
    promql_expr_test:
      - {<<: *firing, exp_samples: [{labels: '{alertname="RhoplanSurprised"}', value: 1}]}

  - name: one frozen sensor in a large fleet
    interval: 30s
    input_series:
      - *up
      - *plans
      - {series: 'rhoplan_warnings_total{model="m", code="stale"}', values: 0+1x90}
    promql_expr_test:
      - {<<: *firing, exp_samples: [{labels: '{alertname="RhoplanSensorFrozen"}', value: 1}]}

  - name: robots that rest short of their goals
    interval: 30s
    input_series:
      - *up
      - *plans
      - {series: 'rhoplan_warnings_total{model="m", code="stuck"}', values: 0+100x90}
    promql_expr_test:
      - {<<: *firing, exp_samples: [{labels: '{alertname="RhoplanPlansWarned"}', value: 1}]}

  - name: a damaged bundle
    interval: 30s
    input_series:
      - *up
      - {series: 'rhoplan_refused_bundles{instance="a"}', values: 1x90}
    promql_expr_test:
      - {<<: *firing, exp_samples: [{labels: '{alertname="RhoplanBundleRefused"}', value: 1}]}

  - name: no saving
    interval: 30s
    input_series:
      - *up
      - *baseline
      - {series: 'rhoplan_blocks_total{model="m", preset="auto", stopped="done"}', values: 0+1000x90}
    promql_expr_test:
      - {<<: *firing, exp_samples: [{labels: '{alertname="RhoplanAutoSavesNothing"}', value: 1}]}
