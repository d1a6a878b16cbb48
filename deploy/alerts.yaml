# Example alerts for Prometheus. The thresholds suit steps of seconds and commits every five minutes.
groups:
  - name: weighpoint
    rules:
      - alert: WeighpointJobStalled
        expr: >-
          changes(weighpoint_worker_step[15m]) == 0
          unless weighpoint_worker_step >= weighpoint_worker_final_step
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: A worker has ended no step for 15 minutes or more. Its log says what it waits for.

      - alert: WeighpointLossNotFinite
        expr: weighpoint_job_loss * 0 != 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The training loss is infinite or not a number.

      - alert: WeighpointStepsSkipped
        expr: increase(weighpoint_component_skipped_steps_total[15m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.component }} skips steps whose gradient is not finite."

      - alert: WeighpointJobKeepsHealing
        expr: increase(weighpoint_worker_heals_total[30m]) > 3
        labels: {severity: warning}
        annotations:
          summary: The job keeps going back to its last commit.

      - alert: WeighpointProcessKeepsRestarting
        expr: changes(weighpoint_process_start_time_seconds[30m]) > 3
        labels: {severity: warning}
        annotations:
          summary: A process has started more than three times in half an hour.

      - alert: WeighpointWorkerMostlyIdle
        expr: >-
          rate(weighpoint_worker_idle_seconds_total[10m])
          > 2 * rate(weighpoint_worker_busy_seconds_total[10m])
        for: 30m
        labels: {severity: info}
        annotations:
          summary: A worker waits for other stages or for the service two thirds of the time.

      - alert: WeighpointCommitFailing
        expr: weighpoint_component_commit_failed == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.component }} cannot be committed. `weighpoint status` gives the cause."

      - alert: WeighpointWorkAtRisk
        expr: weighpoint_component_at_risk_seconds > 1800
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A crash would take {{ $labels.component }} back by more than half an hour."

      - alert: WeighpointCopyBehind
        expr: weighpoint_copy_lag_seconds > 1800 or weighpoint_copy_healthy == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.holder }} does not keep up with {{ $labels.component }}."

      - alert: WeighpointDiskNearlyFull
        expr: weighpoint_service_disk_free_bytes < 0.1 * weighpoint_service_disk_bytes
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Less than a tenth of a store's disk is free.

      - alert: WeighpointMemoryNearlyFull
        expr: >-
          weighpoint_process_resident_memory_bytes > 0.95 * weighpoint_process_memory_limit_bytes
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A process takes nearly all the memory of its machine or container.

      - alert: WeighpointCallsFailing
        expr: >-
          increase(weighpoint_server_call_failures_total{
            code=~"internal|data_loss|resource_exhausted"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Calls end with {{ $labels.code }}."
