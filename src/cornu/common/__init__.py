"""What every other package builds on: settings, errors, dtypes and the registry of ops."""
