# Alerts for any number of tritonup stacks. Each compares one measure with a threshold: edit those.
groups:
  - name: tritonup-serving
    rules:
      - alert: TritonDown
        expr: up{tritonup="triton"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Triton of {{ $labels.stack }} does not answer."
          description: "It is down or loading, its key has changed, or the guard has deleted it. `tritonup status` says which."

      - alert: TritonErrors
        # A request that its client gave up is no fault of the model's.
        # Triton has the errors that a Python backend returns among its successes.
        expr: |
          sum by (stack, model) (
            rate(nv_inference_request_failure{tritonup="triton", reason!="CANCELED"}[5m])
            or rate(tritonup_returned_errors_total{tritonup="triton"}[5m])
          ) / (
            sum by (stack, model) (rate(nv_inference_request_failure{tritonup="triton"}[5m]))
            + sum by (stack, model) (rate(nv_inference_request_success{tritonup="triton"}[5m]))
          ) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} on {{ $labels.stack }} fails {{ $value | humanizePercentage }} of its requests."
          description: "`tritonup logs` shows the errors."

      - alert: TritonQueueing
        # Seconds in the queue, for each answered request.
        expr: |
          sum by (stack, model) (rate(nv_inference_queue_duration_us{tritonup="triton"}[5m])) / 1e6
          / sum by (stack, model) (rate(nv_inference_request_success{tritonup="triton"}[5m]) > 0) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Requests to {{ $labels.model }} on {{ $labels.stack }} wait {{ $value | humanizeDuration }} in the queue."
          description: "The model cannot keep up. `tritonup tune` looks for better batching; else rent a larger GPU."

      - alert: TritonStuck
        # Requests that waited all the while, in which none was answered: no queue time shows these.
        expr: |
          sum by (stack, model) (min_over_time(nv_inference_pending_request_count{tritonup="triton"}[5m]))
          * (sum by (stack, model) (rate(nv_inference_request_success{tritonup="triton"}[5m])) == bool 0) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} on {{ $labels.stack }} has a queue, and answers nothing."
          description: "The model may hang. Look at `tritonup logs`."

  - name: tritonup-guard
    rules:
      - alert: TritonBudgetNearlySpent
        expr: tritonup_guard_spent_usd / tritonup_guard_budget_usd > 0.8
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.stack }} has spent {{ $value | humanizePercentage }} of its budget."
          description: "The guard deletes the server before 100%. `tritonup extend --add-usd 5` gives it more."

      - alert: TritonDeadlineNear
        expr: tritonup_guard_deadline_timestamp_seconds - time() < 1800
        labels: {severity: warning}
        annotations:
          summary: "The budget or the ttl of {{ $labels.stack }} ends it in {{ $value | humanizeDuration }}."
          description: "`tritonup extend` moves the limit."

      - alert: TritonGuardSilent
        expr: time() - tritonup_guard_checked_timestamp_seconds > 300
        labels: {severity: critical}
        annotations:
          summary: "The guard of {{ $labels.stack }} has not read its limits for {{ $value | humanizeDuration }}."
          description: "The droplet may bill past them. `tritonup logs --source guard` says why; often `guardToken` has expired."

      - alert: TritonGuardMissing
        # 1 where Triton answers and the guard does not, as after a reboot with an expired token.
        expr: up{tritonup="triton"} - on (stack) up{tritonup="guard"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.stack }} serves, but its guard publishes nothing."
          description: "The droplet may bill past its limits. `tritonup logs --source guard` says why."
