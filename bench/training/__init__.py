"""Training one model: the device, batches, the step and the loop."""
