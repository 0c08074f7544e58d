"""One index for documents and APIs: BM25, fused with embeddings where they are installed."""
