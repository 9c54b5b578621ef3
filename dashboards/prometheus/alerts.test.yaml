# Each test has a series that must fire and a near miss that must not.
rule_files: [alerts.yaml]
evaluation_interval: 15s

tests:
  - name: one replica's failing payments are not hidden by another, and one blip is not an outage
    interval: 15s
    input_series:
      - { series: 'corelane_core_verdict{route="pay", verdict="failing", instance="a"}', values: 0x4 1x8 }
      - { series: 'corelane_core_verdict{route="pay", verdict="failing", instance="b"}', values: 0x13 }
      - { series: 'corelane_core_verdict{route="risk", verdict="failing"}', values: 0x6 1 0x5 }
    alert_rule_test:
      - alertname: CorelaneCoreFailing
        eval_time: 2m30s
        exp_alerts:
          - exp_labels: { route: pay, severity: critical }
            exp_annotations: { summary: Over 1% of the requests to core route pay fail. }

  - name: every payment hangs while another core route answers
    interval: 15s
    input_series:
      - { series: 'corelane_core_verdict{route="pay", verdict="hanging"}', values: 0x4 1x8 }
      - { series: 'corelane_core_verdict{route="risk", verdict="hanging"}', values: 0x13 }
      - { series: 'corelane_core_verdict{route="risk", verdict="healthy"}', values: 1x13 }
    alert_rule_test:
      - alertname: CorelaneCoreHanging
        eval_time: 2m
        exp_alerts:
          - exp_labels: { route: pay, severity: critical }
            exp_annotations: { summary: Calls to core route pay get no answer. }

  - name: every payment's client leaves unanswered
    interval: 15s
    input_series:
      - { series: 'corelane_core_verdict{route="pay", verdict="abandoned"}', values: 0x4 1x8 }
      - { series: 'corelane_core_verdict{route="risk", verdict="abandoned"}', values: 0x5 1 0x6 }
    alert_rule_test:
      - alertname: CorelaneCoreAbandoned
        eval_time: 2m
        exp_alerts:
          - exp_labels: { route: pay, severity: critical }
            exp_annotations: { summary: Clients of core route pay leave before their answer. }

  - name: payments are slow for 85 s while 36% of carts are refused; a short burst is neither
    interval: 15s
    input_series:
      - { series: 'corelane_core_verdict{route="pay", verdict="slow"}', values: 0x8 1x4 0x12 }
      - { series: 'corelane_core_verdict{route="risk", verdict="slow"}', values: 0x10 1 0x14 }
      - { series: 'corelane_requests_total{route="cart"}', values: 0+1500x30 }
      - { series: 'corelane_refusals_total{route="cart", reason="overload"}', values: 0x8 540+540x4 3060x16 }
      - { series: 'corelane_requests_total{route="ads"}', values: 0+1500x30 }
      - { series: 'corelane_refusals_total{route="ads", reason="overload"}', values: 0x8 1000x21 }
      - { series: 'corelane_requests_total{route="off"}', values: 0+1500x30 }
      - { series: 'corelane_refusals_total{route="off", reason="switched-off"}', values: 0+1500x30 }
    alert_rule_test:
      - alertname: CorelaneCoreSlow
        eval_time: 3m
        exp_alerts:
          - exp_labels: { route: pay, severity: critical }
            exp_annotations: { summary: Core route pay is far slower than usual. }
      - alertname: CorelaneSheddingSustained
        eval_time: 3m15s
        exp_alerts:
          - exp_labels: { route: cart, severity: warning }
            exp_annotations: { summary: 36% of the requests to cart are being shed. See `corelane status`. }

  - name: core is over capacity for more than a moment
    interval: 1m
    input_series:
      - { series: 'corelane_upstream_core_over_capacity{upstream="shop"}', values: 0 1 1 }
      - { series: 'corelane_upstream_core_over_capacity{upstream="ledger"}', values: 1 0 1 }
    alert_rule_test:
      - alertname: CorelaneCoreOverCapacity
        eval_time: 2m
        exp_alerts:
          - exp_labels: { upstream: shop, severity: critical }
            exp_annotations: { summary: Core traffic alone overloads shop. Shedding cannot help; add capacity. }

  - name: one long outage is an open breaker, and several short ones are flapping
    interval: 1m
    input_series:
      - { series: 'corelane_breaker_state{route="down"}', values: 2 1 2 1 2 1 2 1 2 1 2 }
      - { series: 'corelane_breaker_transitions_total{route="down", to="open"}', values: 0+6x10 }
      - { series: 'corelane_breaker_transitions_total{route="down", to="closed"}', values: 0x10 }
      - { series: 'corelane_breaker_state{route="flaky"}', values: 2 0 2 0 2 0 2 0 2 0 2 }
      - { series: 'corelane_breaker_transitions_total{route="flaky", to="closed"}', values: 0 1 1 2 2 3 3 4 4 5 5 }
    alert_rule_test:
      - alertname: CorelaneBreakerOpen
        eval_time: 10m
        exp_alerts:
          - exp_labels: { route: down, severity: warning }
            exp_annotations: { summary: A breaker of down has been open for 2 minutes. }
      - alertname: CorelaneBreakerFlapping
        eval_time: 10m
        exp_alerts:
          - exp_labels: { route: flaky, severity: warning }
            exp_annotations: { summary: A breaker of flaky keeps opening and closing. }

  - name: a fallback masks an outage, but neither shedding nor a visible outage is that
    interval: 1m
    input_series:
      - { series: 'corelane_requests_total{route="masked"}', values: 0+100x10 }
      - { series: 'corelane_failures_total{route="masked", reason="timeout"}', values: 0+5x10 }
      - { series: 'corelane_refusals_total{route="masked", reason="breaker-open"}', values: 0+95x10 }
      - { series: 'corelane_fallbacks_total{route="masked"}', values: 0+100x10 }
      - { series: 'corelane_requests_total{route="shed"}', values: 0+100x10 }
      - { series: 'corelane_refusals_total{route="shed", reason="overload"}', values: 0+100x10 }
      - { series: 'corelane_fallbacks_total{route="shed"}', values: 0+100x10 }
      - { series: 'corelane_requests_total{route="visible"}', values: 0+100x10 }
      - { series: 'corelane_failures_total{route="visible", reason="timeout"}', values: 0+100x10 }
    alert_rule_test:
      - alertname: CorelaneFallbackMasksOutage
        eval_time: 8m
        exp_alerts:
          - exp_labels: { route: masked, severity: warning }
            exp_annotations: { summary: "masked is down for 100% of its requests, and a fallback hides it." }

  - name: a switch is left off, even across a restart
    interval: 1m
    input_series:
      - { series: 'corelane_switch_off{switch="forgotten"}', values: 1x100 stale _ 1x150 }
      - { series: 'corelane_switch_off{switch="restored"}', values: 1x200 0x50 }
    alert_rule_test:
      - alertname: CorelaneSwitchLeftOff
        eval_time: 245m
        exp_alerts:
          - exp_labels: { switch: forgotten, severity: warning }
            exp_annotations: { summary: "Switch forgotten has been off for 4 hours, by hand or by the level." }

  - name: deferred requests are late, dead or out of room
    interval: 1m
    input_series:
      - { series: 'corelane_deferred_oldest_age_seconds{route="review"}', values: 0+60x20 }
      - { series: 'corelane_deferred_oldest_age_seconds{route="like"}', values: 30x20 }
      - { series: 'corelane_deferred_dead{route="review"}', values: 0x20 }
      - { series: 'corelane_deferred_dead{route="like"}', values: 2x20 }
      - { series: 'corelane_deferred_size_bytes{job="full"}', values: 95x20 }
      - { series: 'corelane_deferred_max_size_bytes{job="full"}', values: 100x20 }
      - { series: 'corelane_deferred_size_bytes{job="roomy"}', values: 50x20 }
      - { series: 'corelane_deferred_max_size_bytes{job="roomy"}', values: 100x20 }
    alert_rule_test:
      - alertname: CorelaneDeferredBacklog
        eval_time: 20m
        exp_alerts:
          - exp_labels: { route: review, severity: warning }
            exp_annotations: { summary: A deferred request to review has waited 20m 0s. }
      - alertname: CorelaneDeferredDead
        eval_time: 20m
        exp_alerts:
          - exp_labels: { route: like, severity: warning }
            exp_annotations: { summary: Requests to like were accepted but not delivered. See `corelane deferred list`. }
      - alertname: CorelaneDeferredQueueUnusable
        eval_time: 20m
        exp_alerts:
          - exp_labels: { job: full, severity: warning }
            exp_annotations: { summary: The deferred queue is nearly full or cannot be written. }

  - name: a replica keeps a bad policy or stays without Redis, and another recovers
    interval: 1m
    input_series:
      - { series: 'corelane_policy_rejected{instance="a"}', values: 0 1 1 1 }
      - { series: 'corelane_policy_rejected{instance="b"}', values: 0 1 1 0 }
      - { series: 'corelane_redis_up{instance="a"}', values: 1 0 0 0 }
      - { series: 'corelane_redis_up{instance="b"}', values: 0 0 1 1 }
    alert_rule_test:
      - alertname: CorelaneReloadFailed
        eval_time: 3m
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations: { summary: "a rejected its policy file, and would not start with it. See `corelane status`." }
      - alertname: CorelaneRedisDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations: { summary: "a cannot reach Redis, so it shares no switches and defers nothing." }

  - name: one replica has missed a renewal
    interval: 1m
    input_series:
      - { series: 'corelane_certificate_expiry_seconds{file="shop.pem", instance="a"}', values: 864000x2 }
      - { series: 'corelane_certificate_expiry_seconds{file="shop.pem", instance="b"}', values: 7776000x2 }
      - { series: 'corelane_certificate_expiry_seconds{file="blog.pem", instance="a"}', values: 1296000x2 }
    alert_rule_test:
      - alertname: CorelaneCertificateExpiring
        eval_time: 2m
        exp_alerts:
          - exp_labels: { file: shop.pem, severity: warning }
            exp_annotations: { summary: The certificate shop.pem has 10 days left. Renew it. }
