"""Fit models to raw data: scaling, committees, error bars and the scikit-learn estimators."""
