"""From a corpus, which is a document or a folder of them, to its sentences."""
