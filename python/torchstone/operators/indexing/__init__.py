"""Indexing, scattering, embeddings, sorting, searching and histograms."""
