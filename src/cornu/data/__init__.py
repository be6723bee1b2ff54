"""Sources of batches for training and inference."""
