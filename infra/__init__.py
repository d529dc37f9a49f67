"""The Pulumi program: one component for each target."""
