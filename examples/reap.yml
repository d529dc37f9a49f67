# Tears down deployments that are past their limits, and catches those that cannot delete
# themselves. Copy it to .github/workflows/ in your project's repository, and add the secrets of
# the clouds that you use. `tritonup docs reap` has the rest.
name: reap

on:
  schedule:
    # Not on the hour, when GitHub delays and drops the most runs.
    - cron: "7,22,37,52 * * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency: reap

jobs:
  reap:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
          cache: pip
          cache-dependency-path: requirements.lock
      # For a clone of tritonup. In a project made by `tritonup init`, install tritonup from where
      # you got it instead, and drop the two cache lines above.
      - name: Install tritonup
        run: |
          python -m venv .venv
          .venv/bin/pip install --requirement requirements.lock --editable .
      - name: Reap
        run: .venv/bin/tritonup reap
        env:
          DIGITALOCEAN_TOKEN: ${{ secrets.DIGITALOCEAN_TOKEN }}
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
          TRITONUP_NOTIFY_URL: ${{ secrets.TRITONUP_NOTIFY_URL }}
          # Optional. With the state, `reap` also checks each server's own guard. Without it, `reap`
          # still deletes what bills. GitHub's Ubuntu runners come with the Pulumi CLI.
          PULUMI_ACCESS_TOKEN: ${{ secrets.PULUMI_ACCESS_TOKEN }}
          PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
