"""A real Kubernetes cluster on a test host, and a stand-in for Pulumi's provider plugin."""
