"""This folder is on the PYTHONPATH of everything that runs in the lab."""
