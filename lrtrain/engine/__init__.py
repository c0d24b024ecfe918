"""The compiled engine. It imports Numba, so other layers import it only when training starts."""
