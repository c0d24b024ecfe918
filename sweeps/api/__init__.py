"""The Python interface: running a study, its results, and MLflow synchronisation."""
