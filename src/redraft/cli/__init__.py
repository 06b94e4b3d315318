"""The command line. A command imports DSPy and MLflow only when it runs, so that `--help` is quick."""
