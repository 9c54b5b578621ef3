# Test with: promtool test rules alerts.test.yaml
groups:
  - name: corelane-core
    interval: 15s
    rules:
      # These four follow the gateway's own verdict, on whichever replica has it worst. A third of the
      # time is enough, since one outage can move between verdicts, as when hung calls time out.
      - alert: CorelaneCoreFailing
        expr: max by (job, route) (avg_over_time(corelane_core_verdict{verdict="failing"}[1m])) > 0.3
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "Over 1% of the requests to core route {{ $labels.route }} fail."

      - alert: CorelaneCoreHanging
        expr: max by (job, route) (avg_over_time(corelane_core_verdict{verdict="hanging"}[1m])) > 0.3
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "Calls to core route {{ $labels.route }} get no answer."

      - alert: CorelaneCoreAbandoned
        expr: max by (job, route) (avg_over_time(corelane_core_verdict{verdict="abandoned"}[1m])) > 0.3
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "Clients of core route {{ $labels.route }} leave before their answer."

      - alert: CorelaneCoreSlow
        expr: max by (job, route) (avg_over_time(corelane_core_verdict{verdict="slow"}[1m])) > 0.3
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "Core route {{ $labels.route }} is far slower than usual."

      - alert: CorelaneCoreOverCapacity
        expr: max by (job, upstream) (corelane_upstream_core_over_capacity) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Core traffic alone overloads {{ $labels.upstream }}. Shedding cannot help; add capacity."

  - name: corelane-auxiliary
    interval: 15s
    rules:
      # `irate` follows each scrape, so that a burst of a few seconds is not spread over the minute.
      - alert: CorelaneSheddingSustained
        expr: |
          sum by (job, route) (irate(corelane_refusals_total{reason=~"overload|bulkhead-full"}[2m]))
            / sum by (job, route) (irate(corelane_requests_total[2m])) > 0.05
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests to {{ $labels.route }} are being shed. See `corelane status`."

      # Half-open counts, since a breaker probes every few seconds while its upstream is down.
      - alert: CorelaneBreakerOpen
        expr: max by (job, route) (corelane_breaker_state) > 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "A breaker of {{ $labels.route }} has been open for 2 minutes."

      # Closings are counted, since every failed probe of one long outage is another opening.
      - alert: CorelaneBreakerFlapping
        expr: max by (job, route) (increase(corelane_breaker_transitions_total{to="closed"}[15m])) > 3.5
        labels: { severity: warning }
        annotations:
          summary: "A breaker of {{ $labels.route }} keeps opening and closing."

      # Failures and an open breaker are an outage. Shedding and switches are not.
      - alert: CorelaneFallbackMasksOutage
        expr: |
          sum by (job, route) (
            rate(corelane_failures_total[2m]) or rate(corelane_refusals_total{reason="breaker-open"}[2m])
          ) / sum by (job, route) (rate(corelane_requests_total[2m])) > 0.25
          and sum by (job, route) (rate(corelane_fallbacks_total[2m])) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.route }} is down for {{ $value | humanizePercentage }} of its requests, and a fallback hides it."

  - name: corelane-operation
    rules:
      - alert: CorelaneSwitchLeftOff
        expr: max by (job, switch) (max_over_time(corelane_switch_off[5m])) > 0
        for: 4h
        labels: { severity: warning }
        annotations:
          summary: "Switch {{ $labels.switch }} has been off for 4 hours, by hand or by the level."

      - alert: CorelaneDeferredBacklog
        expr: max by (job, route) (corelane_deferred_oldest_age_seconds) > 900
        labels: { severity: warning }
        annotations:
          summary: "A deferred request to {{ $labels.route }} has waited {{ $value | humanizeDuration }}."

      - alert: CorelaneDeferredDead
        expr: max by (job, route) (corelane_deferred_dead) > 0
        labels: { severity: warning }
        annotations:
          summary: "Requests to {{ $labels.route }} were accepted but not delivered. See `corelane deferred list`."

      - alert: CorelaneDeferredQueueUnusable
        expr: |
          max by (job) (corelane_deferred_failing) > 0
          or max by (job) (corelane_deferred_size_bytes / corelane_deferred_max_size_bytes) > 0.9
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: The deferred queue is nearly full or cannot be written.

      - alert: CorelaneReloadFailed
        expr: max by (job, instance) (corelane_policy_rejected) > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} rejected its policy file, and would not start with it. See `corelane status`."

      - alert: CorelaneRedisDown
        expr: min by (job, instance) (corelane_redis_up) == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot reach Redis, so it shares no switches and defers nothing."

      - alert: CorelaneCertificateExpiring
        expr: (min by (job, file) (corelane_certificate_expiry_seconds) - time()) / 86400 < 14
        labels: { severity: warning }
        annotations:
          summary: 'The certificate {{ $labels.file }} has {{ printf "%.0f" $value }} days left. Renew it.'
