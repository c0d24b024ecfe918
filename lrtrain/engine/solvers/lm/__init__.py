"""Levenberg-Marquardt: one loop, over three forms of the same linear system."""
