"""Many runs at once: searches over settings, and studies of variants over seeds."""
