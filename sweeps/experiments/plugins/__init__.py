"""Load plug-ins, and freeze their code for cell keys, workers and replays."""
