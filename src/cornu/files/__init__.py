"""Working with files safely."""
