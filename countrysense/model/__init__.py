"""The network, and how it is trained, calibrated and stored."""
