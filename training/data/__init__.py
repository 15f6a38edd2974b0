"""Question files, downloads and cached features."""
