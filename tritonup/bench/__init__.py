"""Measure a deployed model under load: throughput, latency, batching and cost."""
