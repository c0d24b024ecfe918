"""The compiled optimisation loops."""
