"""Dense, embedding and other basic layers."""
