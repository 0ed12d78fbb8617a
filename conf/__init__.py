"""The Hydra configuration, installed as `spreadlab.conf`."""
