"""Plumbing: messages, files, saved settings, the work folder, checkpoints and the device."""
