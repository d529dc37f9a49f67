"""The guard of an endpoint, which runs in Lambda."""
