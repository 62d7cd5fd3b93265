"""Training: batches, the loss, the linear probe and the one loop."""
