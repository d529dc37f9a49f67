"""Watch and reach a running deployment: its figures, its logs, and a tunnel to it."""
