"""Matching a mixture of class descriptors to a sample's. Pure, and batched over leading axes."""
