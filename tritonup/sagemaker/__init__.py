"""Serve a release on a SageMaker endpoint: what lies below the Pulumi resources."""
