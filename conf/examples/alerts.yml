# Alerting rules for Prometheus. Name this file under rule_files, and scrape the manager with
# metrics_path: /balancer-manager/metrics
groups:
  - name: mod_ballast
    rules:
      - alert: BallastNoMemberLeft
        expr: ballast_finding{kind="unavailable"}
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "balancer://{{ $labels.balancer }} has no healthy member in service"

      - alert: BallastMemberOut
        expr: max without (kind, severity) (ballast_finding{kind=~"down|ejected"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.member }} of balancer://{{ $labels.balancer }} is out"

      - alert: BallastRefusing
        expr: rate(ballast_refused_total[5m]) > 0.01 * rate(ballast_requests_total[5m])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "balancer://{{ $labels.balancer }} refuses requests"

      - alert: BallastRetrying
        expr: rate(ballast_retries_total[5m]) > 0.05 * rate(ballast_requests_total[5m])
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "balancer://{{ $labels.balancer }} retries many requests"

      - alert: BallastSlow
        expr: histogram_quantile(0.99, rate(ballast_request_wait_seconds_bucket[5m])) > 2.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Clients of balancer://{{ $labels.balancer }} wait long"

      - alert: BallastDiscoveryFailing
        expr: ballast_discovery_failing == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "balancer://{{ $labels.balancer }} cannot follow {{ $labels.target }}"

      - alert: BallastDrainForgotten
        expr: ballast_member_draining == 1
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.member }} of balancer://{{ $labels.balancer }} is still draining"

      - alert: BallastFailing
        expr: rate(ballast_requests_failed_total[5m]) > 0.05 * rate(ballast_requests_total[5m])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Over 5% of the requests to balancer://{{ $labels.balancer }} fail"

      - alert: BallastMemberTrouble
        expr: max without (kind, severity) (ballast_finding{kind=~"stuck|errors|ejected"})
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.member }} of balancer://{{ $labels.balancer }} leaves requests unanswered, or fails them"

      - alert: BallastDrift
        expr: ballast_drift > 0
        for: 1d
        labels: {severity: info}
        annotations:
          summary: "balancer://{{ $labels.balancer }} has differed from its configuration for a day"

      - alert: BallastBehindFleet
        expr: |
          ballast_fleet_connected == 0
          or sum without (fleet) (
            ballast_fleet_serial < on (fleet, vhost, balancer) group_left max by (fleet, vhost, balancer) (ballast_fleet_serial)
          )
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} misses the fleet's edits of balancer://{{ $labels.balancer }}"
