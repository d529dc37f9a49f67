  - job_name: $job
    metrics_path: $path
    static_configs:
      - targets: [$target]
        labels: {stack: $stack, tritonup: $part}
