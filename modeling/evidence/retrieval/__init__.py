"""Looking sentences up in a corpus, by BM25, by embeddings or by both."""
