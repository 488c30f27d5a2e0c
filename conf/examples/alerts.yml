# Alerting rules for Prometheus. Name this file under rule_files, and scrape the manager with
# metrics_path: /balancer-manager/metrics
groups:
  - name: mod_ballast
    rules:
      - alert: BallastNoMemberLeft
        expr: |
          sum without (member) (
            sum without (state) (ballast_member_state{state=~"up|warming"})
            * (1 - ballast_member_draining) * (1 - ballast_member_disabled) * (1 - ballast_member_stopped)
          ) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "balancer://{{ $labels.balancer }} has no healthy member in service"

      - alert: BallastMemberOut
        expr: |
          sum without (state) (ballast_member_state{state=~"down|ejected"}) == 1
          unless ballast_member_disabled + ballast_member_stopped > 0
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
        expr: |
          histogram_quantile(0.99, sum without (member) (rate(ballast_member_first_byte_seconds_bucket[5m]))) > 2.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The members of balancer://{{ $labels.balancer }} answer slowly"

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
